"""What watches the card and the cores. Nothing here loads CUDA or NVML until it is started."""
