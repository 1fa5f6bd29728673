"""The operators on DLPack arrays. Nothing here imports an array library until it meets an array."""
