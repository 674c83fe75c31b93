"""A model of Slurm's choice of whole nodes, written from its algorithm: not the program.

A tree is a list of pods, a pod a list of leaves, and a leaf the list of its free nodes in order.
"""


def slurm_tree(tree, count):
    """select/cons_tres with topology/tree, as of Slurm 22.05, with all nodes of one weight."""
    leaves = [(number, leaf) for number, pod in enumerate(tree) for leaf in pod if leaf]
    if sum(map(_free, tree)) < count:
        return None
    in_pod = [_free(pod) for pod in tree]
    distance = [0] * len(leaves)  # summed, to the leaves that are taken
    left, chosen = list(range(len(leaves))), []

    def fitness(at):
        """Greater is better, between two leaves: the first item that differs decides."""
        (pod, leaf), need = leaves[at], count - len(chosen)
        return pod, len(leaf), len(leaf) >= need, in_pod[pod] >= need

    def compare(a, b):
        (pod_a, free_a, fits_a, pod_fits_a), (pod_b, free_b, fits_b, pod_fits_b) = fitness(a), fitness(b)
        if fits_a or fits_b:
            return free_b - free_a if fits_a and fits_b else fits_a - fits_b
        if pod_a == pod_b:
            return free_a - free_b
        if pod_fits_a or pod_fits_b:
            return in_pod[pod_b] - in_pod[pod_a] if pod_fits_a and pod_fits_b else pod_fits_a - pod_fits_b
        return in_pod[pod_a] - in_pod[pod_b]

    while len(chosen) < count:
        best = left[0]
        for at in left[1:]:
            better = compare(at, best)
            if (distance[at] < distance[best] and better >= 0) or (
                distance[at] == distance[best] and better > 0
            ):
                best = at
        left.remove(best)
        chosen += leaves[best][1][: count - len(chosen)]
        for at in left:
            distance[at] += 2 if leaves[at][0] == leaves[best][0] else 4
    return chosen


def _free(leaves):
    return sum(map(len, leaves))
