"""The default step for a GPU, compiled by the real Inductor, which makes code for the CPU here."""

import numpy as np
import pytest
from helpers import make_vec, random_actions
from pretend_gpu import inductor, pretend_gpu
from torch._inductor import config, cpp_builder, exc, metrics

from marionette_env.engine.cuda import graphs


@pytest.mark.filterwarnings("error:.*CUDA graph")
def test_the_compiled_step_gives_the_eager_episodes_through_their_resets(monkeypatch):
    try:
        cpp_builder.get_cpp_compiler()
    except (exc.InvalidCxxCompiler, RuntimeError):
        pytest.skip("needs a C++ compiler")
    monkeypatch.setattr(graphs, "COMPILE_AFTER", 0)
    metrics.reset()
    results = {}
    # Probing for vector instructions takes much of the time, and a GPU has no use for them.
    with config.patch({"cpp.vec_isa_ok": False}), pretend_gpu(inductor):
        for cuda_graph in (False, None):
            # Further frames repeat the same stages, and would only take longer to compile.
            env = make_vec(
                3, device="meta", frame_skip=1, max_episode_steps=5, cuda_graph=cuda_graph
            )
            env.reset(seed=0)
            steps = [env.step(each)[:4] for each in random_actions(12, 3)]
            results[env.execution_plan()[-1]["runs_in"]] = [
                *map(np.stack, zip(*steps, strict=True))
            ]
    assert metrics.generated_kernel_count > 0
    assert results["eager"][3].sum() == 6  # two truncations in each env
    for found, expected in zip(results["compiled graph"], results["eager"], strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3)
