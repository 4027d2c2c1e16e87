import jax
import jax.numpy as jnp
import numpy as np

random = np.random.default_rng(0)


def synchronize():
    jnp.zeros(1).block_until_ready()


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def loss_of(weights, x):
    for w in weights:
        x = jnp.tanh(x @ w)
    return (x**2).mean()


@jax.jit
def train(weights, x):
    loss, gradients = jax.value_and_grad(loss_of)(weights, x)
    return [w - 0.01 * g for w, g in zip(weights, gradients, strict=True)], loss


def network():
    return [jnp.asarray(normal(1024, 1024) / 32) for _ in range(2)]


def launch_bound_pendulums():
    start = jnp.asarray(normal(500)), jnp.zeros(500)

    def advance(angle, speed):
        for _ in range(10):
            speed = speed - 0.01 * jnp.sin(angle)  # the cause
            angle = angle + 0.01 * speed  # the cause
        return angle, speed

    def simulate(steps, advance):
        state = start
        for _ in range(steps):
            state = advance(*state)
        jax.block_until_ready(state)

    compiled = jax.jit(advance)
    return lambda steps: simulate(steps, advance), lambda steps: simulate(steps, compiled)


def host_sync_logged_loss():
    start, x = network(), jnp.asarray(normal(4096, 1024))

    def slow(steps):
        weights, losses = start, []
        for _ in range(steps):
            weights, loss = train(weights, x)
            losses.append(float(loss))  # the cause

    def fixed(steps):
        weights, losses = start, []
        for _ in range(steps):
            weights, loss = train(weights, x)
            losses.append(loss)
        jax.block_until_ready(losses)

    return slow, fixed


def host_bound_shuffled_batches():
    start, data = network(), normal(4096, 1024)
    on_gpu = jnp.asarray(data)
    pick = jax.jit(lambda data, rows: jnp.log1p(abs(data[rows])))

    def slow(steps):
        weights = start
        for _ in range(steps):
            batch = np.log1p(abs(data[random.integers(0, 4096, 1024)]))  # the cause
            weights, _ = train(weights, batch)
        jax.block_until_ready(weights)

    def fixed(steps):
        weights = start
        for _ in range(steps):
            weights, _ = train(weights, pick(on_gpu, random.integers(0, 4096, 1024)))
        jax.block_until_ready(weights)

    return slow, fixed


def compilation_jit_in_a_loop():
    x = jnp.asarray(normal(100_000))
    general = jax.jit(lambda x, heat: jax.nn.softmax(x / heat))

    def slow(steps):
        for heat in random.random(steps).tolist():
            jax.jit(lambda x, heat=heat: jax.nn.softmax(x / heat))(x)  # the cause

    def fixed(steps):
        for heat in random.random(steps).tolist():
            general(x, heat)

    return slow, fixed


def host_sync_blocking_each_step():
    start, x = network(), jnp.asarray(normal(4096, 1024))

    def fit(steps, careful):
        weights = start
        for _ in range(steps):
            weights, loss = train(weights, x)
            if careful:
                loss.block_until_ready()  # the cause
        jax.block_until_ready(weights)

    return lambda steps: fit(steps, True), lambda steps: fit(steps, False)


def pageable_copy_numpy_argument():
    start, data = network(), normal(8192, 1024)

    def fit(steps, x):
        weights = start
        for _ in range(steps):
            weights, _ = train(weights, x)  # the cause
        jax.block_until_ready(weights)

    return lambda steps: fit(steps, data), lambda steps: fit(steps, jax.device_put(data))
