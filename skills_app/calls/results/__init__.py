"""What is done to a result before its caller gets it: the result rules, masking, and the size budget."""
