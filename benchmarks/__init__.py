"""Speed and accuracy, measured through the public interfaces."""
