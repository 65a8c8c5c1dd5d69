"""What is predicted: how targets are parsed, stratified and scored."""
