"""What each card has been seen to suffer. An Xid is reported once, so it has to be remembered."""

from dataclasses import dataclass, field

from gpuwatch.sampling.snapshot import Gpu

MAX_XID_CODES = 32


@dataclass(slots=True)
class Sign:
    count: int = 0
    last_at: float = 0.0  # uptime


@dataclass(slots=True)
class CardHistory:
    """The store keeps this by field name."""

    index: int
    name: str
    xids: dict[int, Sign] = field(default_factory=dict)
    new_ecc_errors: Sign = field(default_factory=Sign)
    ecc_count: int | None = None
    energy_joules: float | None = None
    reset_at: float = 0.0  # signs from before this uptime are over

    def record(self, gpu: Gpu, uptime: float) -> None:
        self.index, self.name = gpu.index, gpu.name
        ecc, energy = gpu.health.uncorrected_ecc_errors, gpu.health.energy_joules
        # Both counters start again when the GPU is reset or the driver is reloaded.
        if _has_fallen(self.ecc_count, ecc) or _has_fallen(self.energy_joules, energy):
            self.reset_at = uptime
        elif ecc is not None and self.ecc_count is not None and ecc > self.ecc_count:
            self.new_ecc_errors = Sign(self.new_ecc_errors.count + ecc - self.ecc_count, uptime)
        self.ecc_count = self.ecc_count if ecc is None else ecc
        self.energy_joules = self.energy_joules if energy is None else energy
        for xid in gpu.xids:
            if xid in self.xids or len(self.xids) < MAX_XID_CODES:
                self.xids = self.xids | {xid: Sign(self.xids.get(xid, Sign()).count + 1, uptime)}


def _has_fallen(before: float | None, now: float | None) -> bool:
    return before is not None and now is not None and now < before
