"""The sizes of a vision transformer. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.naming import check_positive


@dataclass(frozen=True)
class ViTSettings:
    image_size: int = 8  # pixels a side
    patch_size: int = 4
    width: int = 32
    layers: int = 2
    heads: int = 2
    ffn_width: int | None = None  # by default four times `width`

    def __post_init__(self) -> None:
        check_positive(self, "image_size", "patch_size", "width", "layers", "heads", "ffn_width")
        for whole, part in (("image_size", "patch_size"), ("width", "heads")):
            if getattr(self, whole) % getattr(self, part):
                raise ValueError(
                    f"`{whole}` must be a multiple of `{part}`, "
                    f"and they are {getattr(self, whole)} and {getattr(self, part)}."
                )
