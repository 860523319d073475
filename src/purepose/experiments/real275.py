"""Category-level prediction on REAL275."""

from purepose.datasets.nocs import NocsDataset, NocsFrameId, NocsResult
from purepose.methods.disp6d.category_estimator import CategoryEstimator
from purepose.pipeline.interfaces import Detection


def predict_frame(
    estimator: CategoryEstimator, dataset: NocsDataset, frame: NocsFrameId, use_labels: bool
) -> list[NocsResult]:
    """Estimate poses from ground-truth masks. Skip instances whose category `estimator` lacks."""
    detections = [
        Detection(ground_truth.box, ground_truth.category if use_labels else None, ground_truth.mask)
        for ground_truth in dataset.read_ground_truth(frame)
        if ground_truth.category in estimator.categories
    ]
    estimates = estimator.estimate(
        dataset.get_image_path(frame), dataset.camera, detections, dataset.read_depth(frame)
    )
    return [
        NocsResult(
            estimate.name,
            estimate.score,
            estimate.cam_from_obj,
            estimate.size,
            estimate.box,
            estimate.scale_is_known,
        )
        for estimate in estimates
    ]
