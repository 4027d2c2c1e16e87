"""Captures the work of CUDA bodies, and launches it again as CUDA graphs.

`recorder.py` implements `Recorder` for a real GPU. `nodes.py` has the driver's calls on graphs,
`guard.py` keeps a body's work on the stream that is being captured, and `libraries.py` deals with
the streams and memory pools of CuPy and PyTorch. `simulated.py` serves Numba's simulator.
"""
