"""Rigid registration of two meshes of the same object."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from purepose.geometry.mesh import Mesh
from purepose.geometry.pose import Pose


def align_meshes(moving: Mesh, fixed: Mesh) -> tuple[Pose, float]:
    """Return `fixed_from_moving` and the mean residual distance, by trimmed ICP from 60 rotations."""
    points, tree = moving.sample_surface_points(4000), KDTree(fixed.sample_surface_points(60_000))

    def run_icp(pose: Pose, source_points: np.ndarray, iteration_count: int) -> tuple[Pose, float]:
        for _ in range(iteration_count):
            distances, nearest_indices = tree.query(pose.apply(source_points), eps=0.2)
            inliers = distances <= np.percentile(distances, 90)  # One scan may lack the underside.
            source_inliers, target_inliers = source_points[inliers], tree.data[nearest_indices[inliers]]
            fitted_rotation = Rotation.align_vectors(
                target_inliers - target_inliers.mean(axis=0), source_inliers - source_inliers.mean(axis=0)
            )[0]
            pose = Pose.from_point_pair(
                source_inliers.mean(axis=0), target_inliers.mean(axis=0), fitted_rotation.as_matrix()
            )
        return pose, float(distances.mean())

    centroids = points.mean(axis=0), tree.data.mean(axis=0)
    initial_poses = (
        Pose.from_point_pair(*centroids, rotation) for rotation in Rotation.create_group("I").as_matrix()
    )
    coarse_results = sorted(
        (run_icp(initial_pose, points[:150], 15) for initial_pose in initial_poses),
        key=lambda result: result[1],
    )
    return min((run_icp(pose, points, 40) for pose, _ in coarse_results[:3]), key=lambda result: result[1])
