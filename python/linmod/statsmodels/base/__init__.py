"""What all the models and their results share."""
