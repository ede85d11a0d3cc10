"""The sizes of a vision transformer. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.naming import Count, Settings


@dataclass(frozen=True)
class ViTSettings(Settings):
    image_size: Count = 8  # pixels a side
    patch_size: Count = 4
    width: Count = 32
    layers: Count = 2
    heads: Count = 2
    ffn_width: Count | None = None  # by default four times `width`

    def __post_init__(self) -> None:
        super().__post_init__()
        for whole, part in (("image_size", "patch_size"), ("width", "heads")):
            if getattr(self, whole) % getattr(self, part):
                raise ValueError(
                    f"`{whole}` must be a multiple of `{part}`, "
                    f"and they are {getattr(self, whole)} and {getattr(self, part)}."
                )
