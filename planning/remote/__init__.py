"""Files on S3 and on the Hugging Face Hub. Their clients are imported on first use."""
