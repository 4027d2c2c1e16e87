import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset

DEVICE = "cuda"
synchronize = torch.cuda.synchronize


def perceptron(width, depth):
    layers = [each for _ in range(depth) for each in (nn.Linear(width, width), nn.ReLU())]
    return nn.Sequential(*layers, nn.Linear(width, 10)).to(DEVICE)


def examples(count, *shape):
    return torch.randn(count, *shape, device=DEVICE), torch.randint(10, (count,), device=DEVICE)


def classifier():
    return nn.Sequential(
        nn.Conv2d(3, 32, 4, stride=4), nn.ReLU(), nn.Conv2d(32, 64, 3, stride=2), nn.ReLU(),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10),
    ).to(DEVICE)  # fmt: skip


def launch_bound_recurrent_network():
    cell, head = nn.GRUCell(64, 128).to(DEVICE), nn.Linear(128, 64).to(DEVICE)
    prompt = torch.randn(8, 64, device=DEVICE)

    @torch.no_grad()
    def generate():
        token, state = prompt, None
        for _ in range(50):
            state = cell(token, state)  # the cause
            token = head(state).softmax(-1)  # the cause
        return token

    generate()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        generate()

    def slow(steps):
        for _ in range(steps):
            generate()

    def fixed(steps):
        for _ in range(steps):
            graph.replay()

    return slow, fixed


def host_sync_gradient_norms():
    model, (x, y) = perceptron(1024, 24), examples(2048, 1024)

    def slow(steps):
        history = []
        for _ in range(steps):
            model.zero_grad()
            cross_entropy(model(x), y).backward()
            history.append([p.grad.norm().item() for p in model.parameters()])  # the cause

    def fixed(steps):
        history = []
        for _ in range(steps):
            model.zero_grad()
            cross_entropy(model(x), y).backward()
            history.append(torch.stack([p.grad.norm() for p in model.parameters()]))
        torch.stack(history).tolist()

    return slow, fixed


def pageable_copy_inference():
    model = classifier()
    batches = [torch.randn(64, 3, 224, 224) for _ in range(4)]
    pinned = [batch.pin_memory() for batch in batches]

    @torch.no_grad()
    def predict(batches, steps):
        answers = []
        for step in range(steps):
            images = batches[step % 4].to(DEVICE, non_blocking=True)  # the cause
            answers.append(model(images).argmax(1))
        return torch.cat(answers).cpu()

    return lambda steps: predict(batches, steps), lambda steps: predict(pinned, steps)


def gpu_allocation_emptied_cache():
    model, (x, y) = perceptron(1024, 4), examples(8192, 1024)

    def train(steps, tidy):
        for _ in range(steps):
            model.zero_grad()
            cross_entropy(model(x), y).backward()
            if tidy:
                torch.cuda.empty_cache()  # the cause

    return lambda steps: train(steps, True), lambda steps: train(steps, False)


def host_bound_dataset():
    class Photos(Dataset):
        pixels = np.random.default_rng(0).integers(0, 256, (32, 96, 96, 3), np.uint8)

        def __len__(self):
            return 32

        def __getitem__(self, n):
            image = (self.pixels[n] / 255) ** 2.2  # the cause
            image = (image - image.mean((0, 1))) / image.std((0, 1))  # the cause
            return torch.tensor(image, dtype=torch.float32).permute(2, 0, 1), n % 10

    model = classifier()
    loader = DataLoader(Photos(), batch_size=16)
    prepared = list(loader)

    def train(batches, epochs):
        for _ in range(epochs):
            for images, labels in batches:
                model.zero_grad()
                cross_entropy(model(images.to(DEVICE)), labels.to(DEVICE)).backward()

    return lambda steps: train(loader, steps), lambda steps: train(prepared, steps)


def small_grid_running_totals():
    returns = torch.randn(200_000, 8, device=DEVICE)

    def slow(steps):
        for _ in range(steps):
            prices = returns.cumsum(0).exp()  # the cause
            prices.amax()

    def fixed(steps):
        for _ in range(steps):
            prices = torch.stack([column.cumsum(0) for column in returns.T], 1).exp()
            prices.amax()

    return slow, fixed


def healthy_transformer():
    layer = nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True, device=DEVICE)
    tokens = torch.randn(16, 512, 1024, device=DEVICE)

    def program(steps):
        for step in range(steps):
            layer.zero_grad()
            loss = layer(tokens).square().mean()
            loss.backward()
            if step % 5 == 0:
                loss.item()

    return program


def host_bound_too_few_workers():
    class Recordings(Dataset):
        def __len__(self):
            return 128

        def __getitem__(self, n):
            sound = np.random.default_rng(n).random((3, 64, 1024))
            return np.log(abs(np.fft.rfft(sound))[..., :32]).astype(np.float32)

    model = classifier()
    options = {"persistent_workers": True, "multiprocessing_context": "fork"}
    one, many = (DataLoader(Recordings(), 16, num_workers=n, **options) for n in (1, 8))

    @torch.no_grad()
    def predict(loader, epochs):
        for _ in range(epochs):
            for spectra in loader:  # the cause
                model(spectra.to(DEVICE))

    return lambda steps: predict(one, steps), lambda steps: predict(many, steps)


def host_sync_masked_loss():
    model, (x, y) = perceptron(1024, 12), examples(1024, 1024)

    def slow(steps):
        for _ in range(steps):
            scores = model(x)
            cross_entropy(scores[y > 0], y[y > 0]).backward()  # the cause

    def fixed(steps):
        for _ in range(steps):
            scores = model(x)
            cross_entropy(scores, y, ignore_index=0).backward()

    return slow, fixed


def launch_bound_one_example_at_a_time():
    queries, keys = torch.randn(2, 200, 256, device=DEVICE)

    def slow(steps):
        for _ in range(steps):
            torch.stack([(keys - query).norm(dim=1).argmin() for query in queries])  # the cause

    def fixed(steps):
        for _ in range(steps):
            (keys - queries[:, None]).norm(dim=2).argmin(1)

    return slow, fixed
