"""Run by ``test_triton.py`` in a process of its own, since Triton reads its mode on import."""

from dataclasses import replace

import torch
import triton
from helpers import make_vec, play, random_actions
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from marionette_env.bridge import raster_triton
from marionette_env.bridge.camera import FAR, follow_camera
from marionette_env.bridge.raster import rasterise
from marionette_env.kernels import gpu
from marionette_env.painter import shader_triton
from marionette_env.painter.folder import load_painter
from marionette_env.painter.gpu_draft import GpuDraft
from marionette_env.painter.shapes import Subject


def subject_and_network():
    env = make_vec(3, dynamics="game", task="crests", fused=False)
    env.reset(seed=0)
    play(env, random_actions(2, 3))
    state, renderer = env.simulation.state, env.simulation.skeleton_engine.renderer
    state.ledger.enraged[0] = True
    camera = replace(follow_camera(state, env.world), is_on=torch.tensor([True, True, False]))
    subject = Subject(renderer.bridge, state, camera, renderer.props(state))
    return subject, load_painter(env.world.painter_folder).network


def interpret():
    subject, network = subject_and_network()
    cones, state = network.shapes(subject)[0].cones, subject.state
    given = (subject.bridge.world.terrain, state.terrain, subject.camera, cones, (21, 18))
    plain, draft = rasterise(*given, use_kernel=False), network.draft(subject, 10)
    gpu.obstacle = lambda device: None
    fast, fast_draft = rasterise(*given), GpuDraft(network)(subject, 10)
    assert (plain.cone[:2] >= 0).sum() > 20
    assert ((fast.depth - plain.depth)[:2].abs() > 0.01).sum() <= 2
    assert (fast.cone != plain.cone)[:2].sum() <= 2
    assert ((fast_draft - draft)[:2].abs().amax(-1) > 2e-3).sum() <= 2
    assert (fast.depth[2] == FAR).all()
    assert not fast_draft[2].any()


class Compiler:
    """Stands in for a kernel, and compiles it for the arguments that it is launched with."""

    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        return self.compile

    def compile(self, *arguments, num_warps):
        types = dict(zip(self.kernel.arg_names, map(mangle_type, arguments), strict=True))
        for capability in (80, 90):
            target, options = GPUTarget("cuda", capability, 32), {"num_warps": num_warps}
            compiled = triton.compile(ASTSource(self.kernel, types), target, options)
            assert compiled.asm["cubin"]
            assert compiled.metadata.shared <= 48 * 1024
            assert "f64" not in compiled.asm["ttir"]
            print(self.kernel.__module__, capability)


def compile_ahead():
    subject, network = subject_and_network()
    for module in (raster_triton, shader_triton):
        module.kernel = Compiler(module.kernel)
    gpu.obstacle = lambda device: None
    GpuDraft(network)(subject, 64)
