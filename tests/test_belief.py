import subprocess
import sys
from functools import partial, reduce

import pytest
import torch
from ecolaf import ECOLAF
from evidencelib import Frame
from torch import nn
from torch.nn.functional import interpolate, nll_loss
from torch.testing import assert_close

from mmseg_ecolaf import belief


def logits(experts, classes, *shape, seed=0, dtype=torch.float64):
    generator = torch.Generator().manual_seed(seed)
    size = (experts, 2, classes + 1, *shape)
    return list(2 * torch.randn(size, generator=generator, dtype=dtype))


def masses(*args, **kwargs):
    return [x.softmax(1) for x in logits(*args, **kwargs)]


@pytest.mark.parametrize("experts", [1, 2, 3, 6])
@pytest.mark.parametrize("classes", [2, 3, 7])
@pytest.mark.parametrize("lam", [1, 2, 3.5])
def test_fusion_matches_evidencelib(experts, classes, lam):
    given = masses(experts, classes, seed=experts * classes)
    frame = Frame.dst([f"c{k}" for k in range(classes)])
    sets = [*frame.symbols(), frame.total]
    sources = [frame.mass(dict(zip(sets, mass[0].tolist(), strict=True))) for mass in given]
    share = 1 - (2 * classes + 1) / (classes + 1) ** 2
    conflicts = [
        share * sum(a.jousselme_distance(b) for b in sources) / max(experts - 1, 1) for a in sources
    ]
    weights = [(1 - conflict**lam) ** (1 / lam) for conflict in conflicts]
    discounted = [source.discount(w) for source, w in zip(sources, weights, strict=True)]
    fused = reduce(lambda a, b: a.dempster(b), discounted)

    ours = belief.fuse(given, lam=lam)
    for actual, expected in [
        (ours.conflict, conflicts),
        (ours.reliability, weights),
        (ours.mass, [fused.mass(focal) for focal in sets]),
        (belief.discount(given[0], ours.reliability[:, :1]), [discounted[0].mass(f) for f in sets]),
        (belief.dsmp(ours.mass, 0.01), fused.dsmp(epsilon=0.01).values()),
        (belief.pignistic(ours.mass), fused.pignistic().values()),
    ]:
        assert actual[0].tolist() == pytest.approx(list(expected), abs=1e-12, rel=0)


@pytest.mark.parametrize(("experts", "classes"), [(2, 2), (3, 13), (4, 20)])
def test_probabilities_and_loss_match_the_authors_package(experts, classes):
    given = logits(experts, classes, 6, 5, dtype=torch.float32)
    reference = ECOLAF([nn.Identity()] * experts, classes)
    expected, conflict, reliability = reference(given, False, True, True)
    ours = belief.fuse([belief.from_logits(x) for x in given])
    assert_close(belief.dsmp(ours.mass), expected, atol=1e-5, rtol=0)
    assert_close(ours.conflict, conflict, atol=1e-5, rtol=0)
    assert_close(ours.reliability, reliability, atol=1e-5, rtol=0)
    target = torch.randint(classes, (2, 6, 5), generator=torch.Generator().manual_seed(0))
    assert_close(
        belief.dsmp_nll(ours.mass, target), nll_loss(expected.log(), target), atol=1e-5, rtol=1e-5
    )


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("size", [(5, 7), (20, 28), (17, 9), (5, 31)])
def test_loss_equals_upsampling_every_class(align_corners, size):
    (mass,) = masses(1, 4, 5, 7)
    target = torch.randint(4, (2, *size), generator=torch.Generator().manual_seed(0))
    target[0, :2] = 255
    full = interpolate(mass, size, mode="bilinear", align_corners=align_corners)
    expected = nll_loss(belief.dsmp(full).log(), target, ignore_index=255)
    assert_close(belief.dsmp_nll(mass, target, align_corners=align_corners), expected)


@pytest.mark.parametrize("discount", [True, False])
@pytest.mark.parametrize("experts", [1, 2, 4])
def test_gradients_pass_gradcheck(discount, experts):
    target = torch.tensor([[[0, 1, 2], [255, 1, 0], [2, 2, 1]]] * 2)

    def outputs(trust, *given):
        fusion = belief.fuse(
            [x.softmax(1) for x in given], discount=discount, trust=trust.sigmoid()
        )
        return *fusion, belief.dsmp(fusion.mass), belief.dsmp_nll(fusion.mass, target)

    inputs = [logits(1, experts - 1, 2, 2, seed=9)[0], *logits(experts, 3, 2, 2)]
    assert torch.autograd.gradcheck(outputs, [x.requires_grad_() for x in inputs], fast_mode=True)


def peaked(index, height=1e4):
    return (2 * torch.eye(5)[index] - 1).mul(height).view(1, 5, 1, 1).repeat(2, 1, 3, 3)


EXTREMES = {
    "identical": lambda: logits(1, 4, 3, 3, dtype=torch.float32) * 3,
    "total conflict": lambda: [peaked(0), peaked(1)],
    "eight in conflict": lambda: [peaked(k % 4) for k in range(8)],
    "sure and wrong": lambda: [peaked(3)] * 4,
    "huge": lambda: [1e4 * x.sign() for x in logits(4, 4, 3, 3, dtype=torch.float32)],
    "near ignorance": lambda: [peaked(4, 15)] * 4,
    "total ignorance": lambda: [peaked(4)] * 4,
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("discount", [True, False])
@pytest.mark.parametrize("label", [0, 255])
@pytest.mark.parametrize("case", EXTREMES)
def test_loss_and_gradients_stay_finite(case, label, discount, dtype):
    given = [x.to(dtype).clone().requires_grad_() for x in EXTREMES[case]()]
    mass = belief.fuse([belief.from_logits(x) for x in given], discount=discount).mass
    loss = belief.dsmp_nll(mass, torch.full((2, 6, 6), label))
    loss.backward()
    assert_close(mass.sum(1), torch.ones(2, 3, 3))
    assert loss.isfinite() and (label != 255 or loss == 0)
    assert all(x.grad.isfinite().all() for x in given)


def test_dempster_keeps_its_digits_when_ignorance_dominates():
    mass = torch.tensor([[1e-9, 3e-9, 1.0]])
    assert_close(
        belief.dempster([mass, mass])[0, :2], torch.tensor([2e-9, 6e-9]), atol=0, rtol=1e-5
    )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("shape", [(), (4,), (2, 3, 2)])
def test_order_and_vacuous_or_distrusted_experts_change_nothing(seed, shape):
    given = masses(4, 5, *shape, seed=seed)
    assert_close(belief.fuse(given[::-1]).mass, belief.fuse(given).mass)
    assert_close(belief.dempster([given[0], belief.vacuous_like(given[0])]), given[0])
    trust = torch.ones(2, 4, *shape, dtype=torch.float64)
    trust[:, 0] = 0
    assert_close(belief.fuse(given, trust=trust).mass, belief.fuse(given[1:]).mass)


def test_reading_out_equals_upsampling_the_mass_first():
    (mass,) = masses(1, 4, 3, 5)
    grow = partial(interpolate, size=(7, 11), mode="bilinear")
    full = grow(mass)
    expected = [belief.dsmp(full, 0.1), full[:, -1:], 1 - full[:, :-1].amax(1, keepdim=True)]
    assert_close([*belief.read_out(mass, 0.1, grow).values()], expected)


def test_two_experts_always_get_the_same_discount():
    reliability = belief.fuse(masses(2, 5, 8)).reliability
    assert_close(reliability[:, 0], reliability[:, 1])


def test_a_label_out_of_range_is_refused():
    with pytest.raises(ValueError, match=r"0\.\.2"):
        belief.dsmp_nll(masses(1, 3, 2, 2)[0], torch.full((2, 2, 2), 3))


@pytest.mark.parametrize("scale", [0.1, 10, 1e4])
def test_kl_matches_torch_distributions(scale):
    alpha = 1 + scale * torch.rand(6, 7, generator=torch.Generator().manual_seed(0)).double()
    ours, uniform = (torch.distributions.Dirichlet(a) for a in (alpha, torch.ones_like(alpha)))
    expected = torch.distributions.kl_divergence(ours, uniform)
    assert_close(belief.kl_from_uniform(alpha), expected)
    assert_close(belief.kl_from_uniform(alpha.float()), expected.float(), rtol=1e-4, atol=1e-5)


def test_dirichlet_losses_match_a_worked_example():
    # p = (3/4, 1/4); KL(Dir(3, 1) | Dir(1, 1)) = ln 3 - 2/3; each variance is 3/80.
    alpha, right, wrong = (torch.tensor([x]) for x in ([3.0, 1], [1.0, 0], [0.0, 1]))
    kl = 1.0986123 - 2 / 3
    assert belief.emdl_loss(alpha, right, 0.5).item() == pytest.approx(1 / 8 + kl / 2)
    assert belief.sensoy_loss(alpha, right, 0.5).item() == pytest.approx(1 / 8 + 3 / 40)
    assert belief.sensoy_loss(alpha, wrong, 0.5).item() == pytest.approx(9 / 8 + 3 / 40 + kl / 2)


IMPORT_ORDERS = [
    "import sys, mmseg_ecolaf.cli; assert 'torch' not in sys.modules;"
    "import mmseg_ecolaf.belief; assert 'mmengine' not in sys.modules",
    "import sys; from mmengine.runner import checkpoint as host; before = host.load_url;"
    "import mmseg_ecolaf.belief; assert host.load_url is before;"
    "assert not {'mmseg', 'mmcv', 'mmcv._ext'} & set(sys.modules)",
]


@pytest.mark.parametrize("code", IMPORT_ORDERS, ids=["first", "after the host"])
def test_belief_functions_and_help_neither_load_nor_patch_the_host(code):
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
