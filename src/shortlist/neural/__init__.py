"""Jobs that need PyTorch or FAISS. Only `launcher` may be imported outside the worker process.

PyTorch, FAISS and LightGBM each bundle an OpenMP runtime, and two in one process can crash.
"""
