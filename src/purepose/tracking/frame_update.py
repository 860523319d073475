"""Frame-to-frame update of one instance: optical flow correspondences, then pose refinement."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from purepose.geometry.camera import Camera
from purepose.geometry.crop import Crop
from purepose.geometry.mesh import Mesh
from purepose.geometry.pose import Pose, normalise_vectors
from purepose.pipeline.instance_mask import InstanceMask
from purepose.refinement.colour_model import ColourModel
from purepose.refinement.edges import Edges
from purepose.refinement.pnp import MIN_CORRESPONDENCES, Correspondences, refine_pnp
from purepose.refinement.refiner import RefinementPass, align_edges
from purepose.refinement.roi import ROI_SIZE_RANGE, RegionOfInterest
from purepose.refinement.shading import BandPassImages
from purepose.refinement.subsampling import sample_stratified_indices
from purepose.refinement.verifier import compute_outline_score, compute_shading_score
from purepose.rendering.rasteriser import SurfaceRender

CROP_PADDING = 1.45
MAX_EDGE_COUNT, MAX_TRACKED_POINTS = 128, 48
COLOUR_UPDATE_RATE = 0.15  # Follows the lighting, but one misaligned frame does not corrupt the model.
# Optical flow is rejected if it is inconsistent, or implies more motion than one frame allows.
MIN_FLOW_INLIER_RATIO = 0.4
MAX_RELATIVE_DEPTH_STEP = 0.1
MIN_ROTATION_STEP_TRACE = 2.9  # 1 + 2 cos(angle), for 18°.
_HALF_WEIGHT_PATCH_ERROR = 8  # In grey levels. A patch that changed more is probably occluded or mistracked.
_PASSES = RefinementPass(1.4, 2.5, 1.2, 20), RefinementPass(0.6, 1.5, 0.8, 20)
_FLOW_ERROR, _MAX_DRIFT = 1.0, 8  # In ROI pixels. A larger drift from the prediction re-centres the crop.
_FLOW_CRITERIA = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.05
_NO_CORRESPONDENCES = Correspondences(np.empty((0, 3)), np.empty((0, 3)), np.empty(0), np.empty(0))


@dataclass(frozen=True, eq=False)
class TrackState:
    """The state of one instance in one frame.

    `grey_image` is the content of `crop`, and `tracked_points` (n, 3) are visible object points. `velocity`
    is the predicted step to the next frame: a rotation vector, then a translation of the centre.
    """

    mesh: Mesh
    cam_from_obj: Pose
    crop: Crop
    grey_image: np.ndarray
    tracked_points: np.ndarray
    colour_model: ColourModel
    visible_mask: np.ndarray
    mean_visibility: float
    outline: float
    shading: float
    velocity: np.ndarray

    @property
    def quality(self) -> float:
        return (self.outline * self.shading) ** 0.5


def initialise_state(
    image: np.ndarray, camera: Camera, mesh: Mesh, cam_from_obj: Pose, instance_mask: InstanceMask
) -> TrackState:
    """Return the initial state at `cam_from_obj`, with a colour model fitted to `instance_mask`."""
    crop = _build_crop(mesh, cam_from_obj)
    visible = instance_mask.crop.warp_to_crop(instance_mask.mask.astype(np.float32), crop)
    crop_image = crop.warp_image(image, camera)
    colour_model = ColourModel.from_image(crop_image, visible, crop.compute_valid_mask(camera))
    return _refine_state(
        crop_image, crop, camera, mesh, cam_from_obj, colour_model, _NO_CORRESPONDENCES, _PASSES[-1:]
    )


def update_state(image: np.ndarray, camera: Camera, previous: TrackState) -> TrackState:
    """Predict the pose from `previous.velocity`, correct it by optical flow, and refine it on `image`."""
    mesh, previous_centre = previous.mesh, previous.cam_from_obj.apply(previous.mesh.centre)
    predicted_rotation = cv2.Rodrigues(previous.velocity[:3])[0] @ previous.cam_from_obj.rotation
    predicted_centre = previous_centre + previous.velocity[3:]
    predicted_pose = Pose.from_point_pair(mesh.centre, predicted_centre, predicted_rotation)
    crop = _build_crop(mesh, predicted_pose)
    crop_image = crop.warp_image(image, camera)
    correspondences = _track_points(crop_image, crop, previous, predicted_pose)
    initial_pose = predicted_pose
    if len(correspondences) >= MIN_CORRESPONDENCES:
        initial_pose = _fit_pose(mesh, predicted_pose, correspondences, crop)
    centres = crop.crop_from_cam.apply(np.array([initial_pose.apply(mesh.centre), predicted_centre]))
    if np.ptp(crop.camera.project(centres), axis=0).max() > _MAX_DRIFT:
        crop = _build_crop(mesh, initial_pose)
        crop_image = crop.warp_image(image, camera)
    state = _refine_state(
        crop_image, crop, camera, mesh, initial_pose, previous.colour_model, correspondences, _PASSES
    )
    rvec = cv2.Rodrigues(state.cam_from_obj.rotation @ previous.cam_from_obj.rotation.T)[0].ravel()
    translation = state.cam_from_obj.apply(mesh.centre) - previous_centre
    ray = normalise_vectors(previous_centre)
    # Motion along the viewing ray is too noisy to extrapolate.
    velocity = np.append((previous.velocity[:3] + rvec) / 2, translation - ray * (translation @ ray))
    return replace(state, velocity=velocity)


def _build_crop(mesh: Mesh, cam_from_obj: Pose) -> Crop:
    return Crop.from_points(cam_from_obj.apply(mesh.hull_vertices), ROI_SIZE_RANGE[0], CROP_PADDING)


def _track_points(
    crop_image: np.ndarray, crop: Crop, previous: TrackState, predicted_pose: Pose
) -> Correspondences:
    """Track the points of `previous` into `crop_image` with pyramidal Lucas-Kanade optical flow."""
    if len(previous.tracked_points) < MIN_CORRESPONDENCES:
        return _NO_CORRESPONDENCES
    previous_pixels, predicted_pixels = (
        view.camera.project((view.crop_from_cam @ pose).apply(previous.tracked_points)).astype(np.float32)
        for view, pose in ((previous.crop, previous.cam_from_obj), (crop, predicted_pose))
    )
    grey_image = cv2.cvtColor(crop_image, cv2.COLOR_RGB2GRAY)
    pixels, status, patch_errors = cv2.calcOpticalFlowPyrLK(
        previous.grey_image,
        grey_image,
        previous_pixels,
        predicted_pixels,
        None,
        None,
        (9, 9),
        2,
        _FLOW_CRITERIA,
        cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    is_tracked = status.ravel() > 0
    rays = crop.camera.rays(pixels[is_tracked].astype(float)) @ crop.crop_from_cam.rotation
    error = _FLOW_ERROR * np.linalg.norm(predicted_pose.apply(previous.mesh.centre)) / crop.camera.fx
    weights = 1 / (1 + (patch_errors.ravel()[is_tracked].astype(float) / _HALF_WEIGHT_PATCH_ERROR) ** 2)
    return Correspondences(previous.tracked_points[is_tracked], rays, np.full(len(rays), error), weights)


def _fit_pose(mesh: Mesh, initial_pose: Pose, correspondences: Correspondences, crop: Crop) -> Pose:
    """Fit `initial_pose` to `correspondences`. Return it unchanged on few inliers or an implausible step."""
    pose = crop.crop_from_cam @ initial_pose
    initial_centre = pose.apply(mesh.centre)
    rotation, centre = pose.rotation.copy(), initial_centre.copy()
    inlier_ratio = refine_pnp(
        correspondences.as_kernel_arrays(crop.crop_from_cam, mesh.centre), rotation, centre
    )
    if not (
        inlier_ratio > MIN_FLOW_INLIER_RATIO
        and abs(centre[2] / initial_centre[2] - 1) < MAX_RELATIVE_DEPTH_STEP
        and np.sum(rotation * pose.rotation) > MIN_ROTATION_STEP_TRACE
    ):
        return initial_pose
    return crop.crop_from_cam.inverse() @ Pose.from_point_pair(mesh.centre, centre, rotation)


def _refine_state(
    crop_image: np.ndarray,
    crop: Crop,
    camera: Camera,
    mesh: Mesh,
    initial_pose: Pose,
    colour_model: ColourModel,
    correspondences: Correspondences,
    passes: tuple[RefinementPass, ...],
) -> TrackState:
    """Refine and score `initial_pose` with a single render, and return the new state."""
    render = SurfaceRender(crop.camera).draw(mesh, crop.crop_from_cam @ initial_pose)
    silhouette, valid_mask = render.mask.astype(np.float32), crop.compute_valid_mask(camera)
    roi = RegionOfInterest.from_colour_model(crop, crop_image, valid_mask, colour_model, silhouette)
    visible = roi.visible
    edges = Edges.from_render(render, mesh, roi, MAX_EDGE_COUNT)
    band_pass = BandPassImages.from_render(roi, render)
    pose = align_edges(
        roi, mesh, initial_pose, edges, correspondences, passes, band_pass.build_plane_constraints(render)
    )

    interior_indices = np.flatnonzero(cv2.erode(visible, None, iterations=2) > 0.5)
    selected_indices = interior_indices[sample_stratified_indices(len(interior_indices), MAX_TRACKED_POINTS)]
    return TrackState(
        mesh,
        pose,
        crop,
        cv2.cvtColor(crop_image, cv2.COLOR_RGB2GRAY),
        render.offsets.reshape(-1, 3)[selected_indices] + mesh.centre,
        colour_model.blend_with(ColourModel.from_image(crop_image, visible, valid_mask), COLOUR_UPDATE_RATE),
        visible > 0.5,
        float(visible.sum() / (silhouette.sum() + 1)),
        compute_outline_score(roi, edges.reproject(crop.crop_from_cam @ pose, mesh, crop.camera)),
        compute_shading_score(band_pass),
        np.zeros(6),
    )
