"""The feature graph with a linear last layer, and the freezing of its stages."""

import torch
from torch import Tensor, nn

from tissuefit.features.encoder import EncoderExtractor
from tissuefit.heads.linear import LinearHead


class TrainableNetwork(nn.Module):
    """Uint8 patches to logits, from the mean of the encoder's last stage."""

    def __init__(self, extractor: EncoderExtractor, classes: int, start: LinearHead | None) -> None:
        super().__init__()
        recipe = extractor.recipe
        self.stages = recipe.encoder.stages
        self.pyramid = EncoderExtractor(recipe, {}, extractor.bundled, extractor.module).build()
        blank = torch.zeros(1, *recipe.patch_size[::-1], 3, dtype=torch.uint8)
        self.width = self.pyramid(blank).shape[-1]
        self.pyramid.stages, self.pyramid.pools = self.stages[-1:], self.pyramid.pools[-1:]
        self.last = nn.Linear(self.pyramid(blank).shape[-1], classes)
        if start is not None:
            self.last.weight.data = torch.tensor(start.weights[-self.last.in_features :].T.copy())
            self.last.bias.data = torch.tensor(start.bias)

    @property
    def encoder(self) -> nn.Module:
        return self.pyramid.networks[0]

    def forward(self, patches: Tensor) -> Tensor:
        if not patches.is_cuda:
            # On a CPU, PyTorch's backward pass corrupts memory for narrow channels-last layers.
            patches = patches.permute(0, 3, 1, 2).contiguous().permute(0, 2, 3, 1)
        logits: Tensor = self.last(self.pyramid(patches).mean((1, 2)))
        return logits

    def unfreeze(self, stages: int | None) -> None:
        """Unfreeze this many of the last stages, or with None the whole network.

        The frozen layers keep their batch normalisation statistics too.
        """
        names = [name for name, _ in self.encoder.named_modules()]
        if stages is None or stages == len(self.stages):
            first_trainable = 0 if stages is None else names.index(self.stages[0])
        else:
            last_frozen = self.stages[-1 - stages]
            first_trainable = 1 + max(
                n for n, name in enumerate(names) if f"{name}.".startswith(f"{last_frozen}.")
            )
        for index, module in enumerate(self.encoder.modules()):
            module.training = index >= first_trainable
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(index >= first_trainable)

    def head(self) -> LinearHead:
        """The last layer, as a head on the features of every stage."""
        weights = torch.zeros(self.width, self.last.out_features)
        weights[-self.last.in_features :] = self.last.weight.detach().T
        return LinearHead(weights.numpy(), self.last.bias.detach().cpu().numpy())
