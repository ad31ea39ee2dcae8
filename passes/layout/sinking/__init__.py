"""Moving Transposes across whole regions of operators that can work in any layout."""
