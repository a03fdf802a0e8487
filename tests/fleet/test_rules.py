from tests.fleet.support import DEPLOY, assert_succeeds, read_yaml, rules
from tests.support.daemon import need_program

RULE_TESTS = DEPLOY / "prometheus/rules_test.yml"


def test_promtool_accepts_the_config():
    assert_succeeds(need_program("promtool"), "check", "config", DEPLOY / "prometheus/prometheus.yml")


def test_the_rules_pass_their_tests():
    assert_succeeds(need_program("promtool"), "test", "rules", RULE_TESTS)


def test_every_alert_is_seen_to_fire():
    checks = [check for test in read_yaml(RULE_TESTS)["tests"] for check in test.get("alert_rule_test", ())]
    fired = {check["alertname"] for check in checks if check.get("exp_alerts")}
    assert fired == {rule["alert"] for rule in rules() if "alert" in rule}
