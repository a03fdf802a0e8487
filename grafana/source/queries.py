"""PromQL that both dashboards use. It needs no recording rule, so a dashboard can be imported by itself."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hosts:
    """Queries about the hosts that a label matcher chooses."""

    matcher: str

    def series(self, name: str, *matchers: str) -> str:
        return f"gpuwatch_{name}{{{', '.join((self.matcher, *matchers))}}}"

    def gpus(self, state: str, by: str = "") -> str:
        in_state = self.series("gpu_state", f'state="{state}"')
        return f"{_sum(by)}({in_state})"

    def alerts(self, by: str = "") -> str:
        """An alert has a series for each of its GPUs, and counts once."""
        return f"{_sum(by)}(max without (gpu) ({self.series('alert_firing')}))"

    def wasted_hours(self, of: str, by: str = "") -> str:
        return f"{_sum(by)}(increase({self.series(f'wasted_{of}_seconds_total')}[$__range])) / 3600"

    def or_zero(self, query: str, by: str = "") -> str:
        """0 where gpuwatch answers and has nothing to count. Where it is silent, the answer stays unknown."""
        return f"{query} or 0 * {_sum(by)}({self.series('build_info')})"

    def or_nothing(self, query: str, label: str, *, unless: str = "") -> str:
        """Likewise for a list: if it is empty, and so is `unless`, it gets the one entry "nothing"."""
        zero = f"0 * sum({self.series('build_info')})" + (f" unless on () {unless}" if unless else "")
        return f"{query} or on () {labelled(zero, label, 'nothing')}"

    def with_job_name(self, query: str) -> str:
        """Adds the label `name`, and keeps the series that are about no job."""
        # Just after Prometheus restarts, a renamed job has two series.
        names = f"topk by (instance, job_id) (1, {self.series('job_info')})"
        return f"(({query}) * on (instance, job_id) group_left (name) {names} or on (instance, job_id) ({query}))"


def labelled(query: str, label: str, value: str) -> str:
    return f'label_replace({query}, "{label}", "{value}", "", "")'


def _sum(by: str) -> str:
    return f"sum by ({by}) " if by else "sum"
