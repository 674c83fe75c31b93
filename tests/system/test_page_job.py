"""The page's job view in Chromium."""

from playwright.sync_api import expect

from support.browser import visit
from support.clusters import finding
from support.fed_cluster import fed_cluster
from support.fleets import Fleet
from support.jobs import activity_update, workload

JOB = "ml/<b>trainer</b>"


def test_the_pods_of_a_job_are_side_by_side_with_the_outlier_first_and_its_incidents(browser):
    fleet = Fleet(8, per_leaf=4, spines=2)
    pods = {host: f"pod:ml/trainer-{number}" for number, host in enumerate(fleet.names[:6])}
    bad = fleet.names[4]
    with fed_cluster(fleet) as cluster:
        cluster.do(lambda state: setattr(state, "pod_jobs", {pod[4:]: JOB for pod in pods.values()}))
        for host, pod in pods.items():
            cluster.run_job(pod, [host])
            odd = {"states": {3: "exited"}, "recent": {"clock": 1.2e9}} if host == bad else {}
            update = activity_update(host, workload(pod, paused=200, **odd))
            cluster.do(lambda state, update=update: state.update_host(update))
        cluster.report(bad, finding("gpu_hot", severity="warning", workloads=(pods[bad],), since=1.7e9))

        with visit(browser, f"{cluster.url}/#job={pods[bad]}") as page:
            expect(page.locator("h1")).to_have_text("1 stalled job; 1 fault affects 1 job")
            expect(page.locator("#jobs .rows li")).to_have_text([f"job:{JOB}Stalled · 1 fault · 6 hosts"])
            expect(page.locator("#job h2")).to_have_text(f"Job job:{JOB}")
            expect(page.locator("#job .culprit")).to_have_text(
                f"Likely culprit: {bad} gpu3its process has exited"
            )
            others = [host for host in pods if host != bad]
            expect(page.locator("#job tbody th")).to_have_text([bad, *others])
            expect(page.locator("#job tr.outlier")).to_contain_text("7 spinning, 1 exited")
            expect(page.locator("#job thead")).to_contain_text("over its last minutes of work")
            expect(page.locator("#job td.apart")).to_have_text(["1,200 MHz"])
            expect(page.locator("#job .timeline .name")).to_have_text([f"job_stalled on job:{JOB}"])

            page.locator("#job .culprit a").click()
            expect(page.locator("#details .subject")).to_have_text("gpu3")
            page.go_back()
            page.locator("#job tr.outlier a").click()
            expect(page.locator("#details .status strong")).to_have_text("Stalled")
            expect(page.locator("#details .subject")).to_have_text(pods[bad])
