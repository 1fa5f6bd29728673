"""The GRU: modules, over a stack of layers, over the passes of one layer."""
