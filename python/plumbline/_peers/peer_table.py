"""The table of peers in Python. Listing the peers does not import torch."""

from dataclasses import dataclass

from plumbline._backend import Backend, start_torch


@dataclass(frozen=True)
class Peer:
    summary: str
    cuda: bool = False
    compiled: bool = False
    pinned: str | None = None  # it is this one form, of the ops that can be pinned
    packages: tuple[str, ...] = ()  # of another library than PyTorch


PEERS = {
    "torch": Peer("peer: the fastest eager form of each op in PyTorch, on the CPU"),
    "torch-compile": Peer("peer: that form under torch.compile", compiled=True),
    "torch-sdpa": Peer("peer: scaled_dot_product_attention with enable_gqa", pinned="sdpa"),
    "torch-cuda": Peer("peer: as torch, on the GPU", cuda=True),
    "torch-compile-cuda": Peer("peer: as torch-compile, on the GPU", cuda=True, compiled=True),
    "torch-cudnn": Peer("peer: SDPA on the GPU, pinned to cuDNN", cuda=True, pinned="cudnn"),
    "torch-flash": Peer("peer: SDPA on the GPU, pinned to flash", cuda=True, pinned="flash"),
    "onnxruntime": Peer("peer: ONNX Runtime, on the CPU", packages=("onnx", "onnxruntime")),
    "openvino": Peer("peer: OpenVINO, on the CPU", packages=("openvino",)),
}


def open_peer(name: str) -> Backend:
    start_torch(cuda=PEERS[name].cuda)
    from plumbline._peers.backend import PinnedForm, TorchBackend
    from plumbline._peers.library_backend import LibraryPeer

    if PEERS[name].packages:
        return LibraryPeer(name, PEERS[name].packages)
    return (PinnedForm if PEERS[name].pinned else TorchBackend)(name, PEERS[name])
