"""What runs with and without Prefect share: recipes, the stages of a model, the workers."""
