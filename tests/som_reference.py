"""EmbedSOM in plain float64, from the definitions. It shares no code with the product."""

import numpy as np


def squared_distances(cells, codes, weights=1.0):
    gaps = (np.asarray(cells, float)[:, None] - np.asarray(codes, float)[None]) * weights
    return (gaps**2).sum(axis=2)


def embed(cells, codes, positions, n=15, k=40, a=1.0, weights="smooth", b=2.0):
    codes, positions = np.asarray(codes, float), np.asarray(positions, float)
    k = min(k, len(codes))
    n = min(n, k)
    first, second = np.triu_indices(k, 1)
    result = []
    for cell in np.asarray(cells, float):
        squares = ((codes - cell) ** 2).sum(axis=1)
        order = np.argsort(squares, kind="stable")
        q, g, e = squares[order], codes[order[:k]], positions[order[:k]]
        if weights == "paper":
            p = np.exp(-q[:k] / (2 * q[n - 1]))
        else:
            u = (q - q[0]) / (q[n - 1] - q[0])
            p = np.exp(-b * u[:k]) - (np.exp(-b * u[k]) if k < len(codes) else 0)

        line, h = g[second] - g[first], e[second] - e[first]
        used = line.any(axis=1) & h.any(axis=1)
        i, j, line, h = first[used], second[used], line[used], h[used]
        t = ((cell - g[i]) * line).sum(axis=1) / (line**2).sum(axis=1)
        length = np.linalg.norm(h, axis=1)
        direction = h / length[:, None]

        # Each squared term of the objective is one row of a least-squares problem.
        root = np.sqrt(p[i] * p[j] * length ** (-2 * a))
        pull = np.sqrt(1e-5 * p)
        rows = np.vstack([root[:, None] * direction, np.kron(pull[:, None], np.eye(e.shape[1]))])
        along = length * t + (e[i] * direction).sum(axis=1)
        targets = np.r_[root * along, (pull[:, None] * e).ravel()]
        result.append(np.linalg.lstsq(rows, targets)[0])
    return np.array(result).reshape(-1, positions.shape[1])
