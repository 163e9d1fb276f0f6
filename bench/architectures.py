"""The architectures of the wide benchmark, with the shape of one input and the large batch of each."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import small_nets


@dataclass(frozen=True)
class Architecture:
    make: Callable[[], Any]
    shape: tuple[int, ...] = (3, 224, 224)
    large_batch: int = 64


def from_torchvision(name: str, **options: Any) -> Any:
    import torchvision

    return torchvision.models.get_model(name, **options)


def from_timm(name: str, **options: Any) -> Any:
    import timm

    return timm.create_model(name, **options)


def from_transformers(family: str, head: str, **options: Any) -> Any:
    import transformers

    return getattr(transformers, family + head)(getattr(transformers, f"{family}Config")(**options))


def from_ultralytics(name: str) -> Any:
    from ultralytics.nn.tasks import DetectionModel

    return DetectionModel(f"{name}.yaml", verbose=False)


def entries(source: Callable[..., Any], names: str, *sizes: Any, **options: Any) -> dict[str, Architecture]:
    return {name: Architecture(functools.partial(source, name, **options), *sizes) for name in names.split()}


def square(side: int) -> tuple[int, ...]:
    return 3, side, side


# The classifiers that the kernels were first tuned on. They are no part of the wide set.
CLASSIC = entries(
    from_torchvision,
    "resnet50 resnet18 mobilenet_v2 efficientnet_b0 convnext_tiny vit_b_16",
    square(224),
    128,
)

TUNED = {
    **entries(from_torchvision, "densenet121 vgg16 resnext50_32x4d regnet_y_800mf squeezenet1_1"),
    **entries(from_timm, "inception_v3", square(299)),
    **entries(from_timm, "hrnet_w18_small resnetv2_50d_gn seresnet50 hgnetv2_b0"),
    **entries(from_torchvision, "mobilenet_v3_large shufflenet_v2_x1_0 efficientnet_v2_s"),
    **entries(from_timm, "ghostnet_100 convnextv2_nano mobilenetv4_conv_small poolformer_s12 mixer_b16_224"),
    **entries(
        from_timm, "repvit_m1 levit_128 efficientvit_b1 tiny_vit_5m_224 xcit_tiny_12_p16_224 pvt_v2_b1"
    ),
    **entries(from_timm, "mobilevit_s fastvit_t8 edgenext_small swinv2_tiny_window8_256", square(256)),
    **entries(from_timm, "swin_tiny_patch4_window7_224 eva02_small_patch14_224 maxvit_tiny_rw_224"),
    **entries(from_timm, "vit_small_patch14_dinov2", square(518), 16),
    **entries(from_timm, "vit_large_patch14_clip_224", square(224), 32),
    **entries(
        from_torchvision,
        "deeplabv3_resnet50 lraspp_mobilenet_v3_large",
        square(512),
        8,
        weights_backbone=None,
    ),
    "segformer_b0": Architecture(
        lambda: from_transformers("Segformer", "ForSemanticSegmentation"), square(512), 8
    ),
    "depth_anything": Architecture(
        lambda: from_transformers("DepthAnything", "ForDepthEstimation"), square(518), 8
    ),
    "yolos": Architecture(lambda: from_transformers("Yolos", "ForObjectDetection"), (3, 512, 864), 4),
    "unet": Architecture(lambda: small_nets.UNet(2, (32, 64, 128, 256, 512)), (1, 512, 512), 8),
    "unet_3d": Architecture(lambda: small_nets.UNet(3, (32, 64, 128, 256)), (1, 64, 64, 64), 4),
    "style_transfer": Architecture(small_nets.style_transfer, square(512), 8),
    "super_resolution": Architecture(small_nets.super_resolution, square(128), 8),
    "text_reader": Architecture(small_nets.TextReader, (3, 32, 320)),
    **entries(from_torchvision, "r3d_18 mc3_18 r2plus1d_18", (3, 16, 112, 112), 8),
    **entries(from_ultralytics, "yolov8n yolo11s yolov5s", square(640), 32),
}

# These tell what a user's own model can expect, so no kernel may be tuned on them. One whose profile has
# led to a change moves to TUNED, and a new one takes its place.
SET_ASIDE = {
    **entries(from_timm, "res2net50_26w_4s dpn68 resnest26d dla34"),
    **entries(from_timm, "legacy_xception", square(299)),
    **entries(from_timm, "cspdarknet53", square(256)),
    **entries(from_torchvision, "mnasnet1_0 alexnet"),
    **entries(from_timm, "mixnet_s rexnet_100 ese_vovnet19b_dw inception_next_tiny"),
    **entries(from_timm, "efficientformerv2_s1 coatnet_nano_rw_224 twins_svt_small davit_tiny"),
    **entries(from_timm, "focalnet_tiny_srf caformer_s18"),
    **entries(from_timm, "deit3_small_patch16_384", square(384), 32),
    **entries(from_torchvision, "fcn_resnet50", square(384), 8, weights_backbone=None),
    "glpn": Architecture(lambda: from_transformers("GLPN", "ForDepthEstimation"), (3, 480, 640), 8),
    **entries(from_torchvision, "s3d", (3, 16, 224, 224), 4),
    **entries(from_ultralytics, "yolov9t yolo12n", square(640), 32),
}
WIDE = TUNED | SET_ASIDE
ALL = CLASSIC | WIDE
