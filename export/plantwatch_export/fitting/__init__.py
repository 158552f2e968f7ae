"""What learners work with: data sets, examples, models and the contest among them."""
