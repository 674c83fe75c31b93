from support.rule_cases import Case

WARNING = {"alertname": "RailwatchHistoryNotSaved", "severity": "warning"}


def test_a_history_that_stays_unwritten_warns_for_its_node_or_once_for_all_replicas(tmp_path):
    def saved(first, last):
        return lambda minute: int(not first <= minute <= last)

    case = Case()
    case.series("railwatch_history_saved", case.agent("full"), saved(5, 29))
    case.series("railwatch_history_saved", case.agent("briefly"), saved(5, 15))
    for replica in ("one", "two"):
        case.series("railwatch_cluster_history_saved", {"instance": replica}, saved(20, 39))
    case.firing([19, 30, 40])
    case.firing([20, 29], WARNING | {"host": "full"})
    case.firing([35, 39], WARNING)
    case.run(tmp_path)
