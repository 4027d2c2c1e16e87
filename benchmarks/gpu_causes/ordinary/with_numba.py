import numpy as np
from numba import cuda

synchronize = cuda.synchronize
random = np.random.default_rng(0)
GRID = (128, 128), (16, 16)


@cuda.jit
def blur(image, out):
    j, i = cuda.grid(2)
    if 0 < i < image.shape[0] - 1 and 0 < j < image.shape[1] - 1:
        out[i, j] = (image[i - 1, j] + image[i + 1, j] + image[i, j - 1] + image[i, j + 1]) / 4


@cuda.jit
def escape_times(out):
    for n in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        c, z, count = complex(n % 1024 / 400 - 2, n // 1024 / 400 - 1.3), 0j, 0
        while count < 50 and z.real * z.real + z.imag * z.imag < 4:
            z, count = z * z + c, count + 1
        out[n] = count


def pageable_copy_host_arguments():
    image = random.random((2048, 2048), np.float32)
    out = np.zeros_like(image)

    def slow(steps):
        a, b = image, out
        for _ in range(steps):
            blur[GRID](a, b)  # the cause
            a, b = b, a

    def fixed(steps):
        a, b = cuda.to_device(image), cuda.to_device(out)
        for _ in range(steps):
            blur[GRID](a, b)
            a, b = b, a
        a.copy_to_host(out)

    return slow, fixed


def gpu_allocation_time_steps():
    start, spare, other = (cuda.to_device(random.random((2048, 2048))) for _ in range(3))

    def slow(steps):
        old = start
        for _ in range(steps):
            new = cuda.device_array_like(old)  # the cause
            blur[GRID](old, new)
            old = new

    def fixed(steps):
        old, new = spare, other
        for _ in range(steps):
            blur[GRID](old, new)
            old, new = new, old

    return slow, fixed


def host_sync_after_each_launch():
    a, b = (cuda.to_device(random.random((4096, 4096))) for _ in range(2))

    def relax(steps, careful):
        for _ in range(steps):
            for old, new in (a, b), (b, a):
                blur[(256, 256), (16, 16)](old, new)
                if careful:
                    cuda.synchronize()  # the cause

    return lambda steps: relax(steps, True), lambda steps: relax(steps, False)


def small_grid_mandelbrot():
    out = cuda.device_array(1024 * 1024, np.int32)

    def draw(steps, blocks):
        for _ in range(steps):
            escape_times[blocks, 128](out)  # the cause

    return lambda steps: draw(steps, 32), lambda steps: draw(steps, 8192)


def launch_bound_small_tiles():
    image, out = (cuda.to_device(random.random((1024, 1024), np.float32)) for _ in range(2))
    strips = [(image[n : n + 66], out[n : n + 66]) for n in range(0, 1024, 64)]

    def slow(steps):
        for _ in range(steps):
            for source, target in strips:
                blur[(64, 5), (16, 16)](source, target)  # the cause

    def fixed(steps):
        for _ in range(steps):
            blur[(64, 64), (16, 16)](image, out)

    return slow, fixed
