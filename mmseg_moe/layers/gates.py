from torch import Tensor, nn

from .roles import Role, Roles


class Gate(nn.Module):
    """A network that starts out neutral. Stage 1 of training leaves it that way."""

    def roles(self) -> Roles:
        return {Role.GATE: [self]}


class SoftmaxGate(Gate):
    """Eq. 3 and 4: B×N×h×w weights that sum to one over the experts."""

    def __init__(self, in_channels: int, hidden_channels: int, experts: int) -> None:
        super().__init__()
        self.hidden = nn.Conv2d(in_channels, hidden_channels, 3, padding=1)
        self.output = nn.Conv2d(hidden_channels, experts, 1)
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.hidden(x).relu()).softmax(1)
