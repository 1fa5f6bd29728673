"""The backends of torch.compile: they rewrite the graph that Dynamo has traced."""
