"""A software rasteriser that computes per-pixel surface attributes.

Triangles are tested against each pixel's ray in the camera frame (Olano and Greer, 1997), so no clipping is
needed and barycentric weights are perspective-correct. Back faces are not culled.

The kernels take plain parameters: each `NamedTuple` would add a microsecond, which shows in a small render.
"""

from typing import Self

import numpy as np

from purepose.geometry.camera import Camera
from purepose.geometry.mesh import Mesh
from purepose.geometry.pose import Pose, Vector3
from purepose.runtime.jit import jit_inline, jit_kernel

DEFAULT_ALBEDO = 0.7
# The pure render's lighting. The sum is below 1, so the object is always darker than the background.
_AMBIENT_INTENSITY, _HEADLIGHT_INTENSITY = 0.25, 0.65
_NO_COLOURS = np.zeros((0, 3), np.uint8)
_NO_UV = np.zeros((0, 2))
_NO_TEXTURE = np.zeros((0, 0, 3), np.uint8)

type _FlatMatrix = tuple[float, ...]  # A 3×3 matrix in row-major order.


class DepthRender:
    """The z-buffer of a pinhole camera, accumulated over `draw` calls. `Crop` removes distortion first.

    `depth` is z in metres, or infinity for background. `instance_ids` is the index of the `draw` call that is
    visible at each pixel, or −1.
    """

    def __init__(self, camera: Camera) -> None:
        if not camera.is_pinhole:
            raise ValueError("camera has lens distortion; render through a Crop instead")
        shape = camera.height, camera.width
        self.camera, self.instance_count = camera, 0
        self.depth, self.instance_ids = np.full(shape, np.inf, np.float32), np.full(shape, -1, np.int32)
        self._face_indices = np.empty(shape, np.uint32)
        self._barycentric_weights = np.empty((*shape, 3), np.float32)

    @property
    def mask(self) -> np.ndarray:
        return self.instance_ids >= 0

    def draw(self, mesh: Mesh, cam_from_obj: Pose) -> Self:
        """Z-test `mesh` into the buffers as the next instance, and return this render."""
        camera = self.camera
        rotation, translation = _as_tuple(cam_from_obj.rotation), _as_tuple(cam_from_obj.translation)
        fx, fy, cx, cy = float(camera.fx), float(camera.fy), float(camera.cx), float(camera.cy)
        points, bounds = _transform_vertices(
            mesh.vertices, rotation, translation, fx, fy, cx, cy, camera.width, camera.height
        )
        _rasterise_faces(
            points,
            _compute_face_boxes(bounds, mesh.faces),
            mesh.faces,
            fx,
            fy,
            cx,
            cy,
            self.instance_count,
            self.depth,
            self.instance_ids,
            self._face_indices,
            self._barycentric_weights,
        )
        self.instance_count += 1
        return self


class SurfaceRender(DepthRender):
    """A `DepthRender` with per-pixel surface attributes, each (height, width, 3).

    `offsets` are object-frame points relative to the mesh centre. `normals` are in the camera frame and face
    the camera. `albedo` is RGB in [0, 1].
    """

    def __init__(self, camera: Camera) -> None:
        super().__init__(camera)
        shape = self.depth.shape
        self.offsets = np.zeros((*shape, 3), np.float32)
        self.normals = np.zeros((*shape, 3), np.float32)
        self.albedo = np.zeros((*shape, 3), np.float32)

    def draw(self, mesh: Mesh, cam_from_obj: Pose) -> Self:
        instance_id = self.instance_count
        super().draw(mesh, cam_from_obj)
        _interpolate_attributes(
            mesh.vertices,
            _as_tuple(mesh.centre),
            mesh.faces,
            mesh.corner_normals,
            _NO_COLOURS if mesh.colours is None else mesh.colours,
            _NO_UV if mesh.uv is None else mesh.uv,
            _NO_TEXTURE if mesh.texture is None else mesh.texture,
            _as_tuple(cam_from_obj.rotation),
            instance_id,
            self.instance_ids,
            self._face_indices,
            self._barycentric_weights,
            self.offsets,
            self.normals,
            self.albedo,
        )
        return self

    def render_pure_image(self) -> np.ndarray:
        """Return the pure render as uint8 RGB: albedo under a fixed headlight, on a white background."""
        return _shade_with_headlight(self.instance_ids, self.normals, self.albedo)


def _as_tuple(values: np.ndarray) -> tuple[float, ...]:
    """Flatten `values` to a tuple, which, unlike an array, stays in registers in a kernel's loops."""
    return tuple(values.ravel().tolist())


@jit_kernel
def _transform_vertices(
    vertices: np.ndarray,
    rotation: _FlatMatrix,
    translation: tuple[float, ...],
    fx: float,
    fy: float,
    cx: float,
    cy: float,
    width: int,
    height: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return camera-frame vertices, and each one's pixel bounds (left, right, top, bottom)."""
    points = np.empty_like(vertices)
    bounds = np.empty((len(vertices), 4), np.int32)
    for i in range(len(vertices)):
        x, y, z = _rotate_vector(rotation, vertices[i, 0], vertices[i, 1], vertices[i, 2])
        x, y, z = x + translation[0], y + translation[1], z + translation[2]
        points[i, 0], points[i, 1], points[i, 2] = x, y, z
        if z > 1e-9:
            u = min(max(fx * x / z + cx, -0.5), width - 0.5)
            v = min(max(fy * y / z + cy, -0.5), height - 0.5)
            bounds[i, 0], bounds[i, 1] = np.ceil(u - 1e-6), np.floor(u + 1e-6)
            bounds[i, 2], bounds[i, 3] = np.ceil(v - 1e-6), np.floor(v + 1e-6)
        else:  # A face that crosses the camera plane can cover any pixel.
            bounds[i, 0], bounds[i, 1], bounds[i, 2], bounds[i, 3] = 0, width - 1, 0, height - 1
    return points, bounds


@jit_inline
def _rotate_vector(rotation: _FlatMatrix, x: float, y: float, z: float) -> Vector3:
    return (
        rotation[0] * x + rotation[1] * y + rotation[2] * z,
        rotation[3] * x + rotation[4] * y + rotation[5] * z,
        rotation[6] * x + rotation[7] * y + rotation[8] * z,
    )


@jit_inline
def _compute_edge_plane(points: np.ndarray, a: np.uint32, b: np.uint32) -> Vector3:
    """Return the normal of the plane through the camera centre and the edge (a, b).

    Its dot product with a ray is the unnormalised barycentric weight of the opposite vertex.
    """
    return (
        points[a, 1] * points[b, 2] - points[a, 2] * points[b, 1],
        points[a, 2] * points[b, 0] - points[a, 0] * points[b, 2],
        points[a, 0] * points[b, 1] - points[a, 1] * points[b, 0],
    )


@jit_kernel
def _compute_face_boxes(bounds: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return rows (face, left, right, top, bottom) for the faces whose bounding box contains a pixel."""
    boxes, count = np.empty((len(faces), 5), np.uint32), np.uint32(0)
    for face in range(len(faces)):
        a, b, c = np.uint32(faces[face, 0]), np.uint32(faces[face, 1]), np.uint32(faces[face, 2])
        left = min(bounds[a, 0], bounds[b, 0], bounds[c, 0])
        right = max(bounds[a, 1], bounds[b, 1], bounds[c, 1])
        top = min(bounds[a, 2], bounds[b, 2], bounds[c, 2])
        bottom = max(bounds[a, 3], bounds[b, 3], bounds[c, 3])
        boxes[count, 0], boxes[count, 1], boxes[count, 2] = face, left, right
        boxes[count, 3], boxes[count, 4] = top, bottom
        count += np.uint32((left <= right) & (top <= bottom))  # A branch here would be mispredicted often.
    return boxes[:count]


@jit_kernel
def _rasterise_faces(
    points: np.ndarray,
    boxes: np.ndarray,
    faces: np.ndarray,
    fx: float,
    fy: float,
    cx: float,
    cy: float,
    instance_id: int,
    depth: np.ndarray,
    instance_ids: np.ndarray,
    face_indices: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Z-test each face, and store its index and barycentric weights, which sum to −1 on a front face."""
    ray_x, ray_y = (np.arange(depth.shape[1]) - cx) / fx, (np.arange(depth.shape[0]) - cy) / fy
    for i in range(len(boxes)):
        face, left, right = boxes[i, 0], boxes[i, 1], boxes[i, 2]
        a, b, c = np.uint32(faces[face, 0]), np.uint32(faces[face, 1]), np.uint32(faces[face, 2])
        if max(points[a, 2], points[b, 2], points[c, 2]) <= 0:
            continue
        pa = _compute_edge_plane(points, b, c)
        pb = _compute_edge_plane(points, c, a)
        pc = _compute_edge_plane(points, a, b)
        volume = pa[0] * points[a, 0] + pa[1] * points[a, 1] + pa[2] * points[a, 2]
        orientation = np.copysign(1.0, volume)
        for row in range(np.int64(boxes[i, 3]), boxes[i, 4] + np.int64(1)):
            ra, rb, rc = pa[1] * ray_y[row] + pa[2], pb[1] * ray_y[row] + pb[2], pc[1] * ray_y[row] + pc[2]
            first, last = np.int64(left), np.int64(right)
            if last - first > 8:  # Clip the scanline: CAD slivers cover little of their bounding box.
                start, stop = float(left), float(right)
                for slope, intercept in ((pa[0], ra), (pb[0], rb), (pc[0], rc)):
                    if orientation * slope > 0:
                        start = max(start, min(cx - fx * intercept / slope, right + 1.0))
                    elif orientation * slope < 0:
                        stop = min(stop, max(cx - fx * intercept / slope + 1, left - 1.0))
                first, last = np.int64(start), np.int64(stop)
            for signed_column in range(first, last + 1):
                column = np.uint32(signed_column)
                x = ray_x[column]
                wa, wb, wc = pa[0] * x + ra, pb[0] * x + rb, pc[0] * x + rc
                if min(orientation * wa, orientation * wb, orientation * wc) >= 0:
                    scale = 1 / abs(wa + wb + wc)
                    z = abs(volume) * scale
                    if 0 < z < depth[row, column]:
                        depth[row, column] = z
                        instance_ids[row, column], face_indices[row, column] = instance_id, face
                        weights[row, column, 0], weights[row, column, 1] = wa * scale, wb * scale
                        weights[row, column, 2] = wc * scale


@jit_kernel
def _interpolate_attributes(
    vertices: np.ndarray,
    centre: tuple[float, ...],
    faces: np.ndarray,
    corner_normals: np.ndarray,
    colours: np.ndarray,
    uv: np.ndarray,
    texture: np.ndarray,
    rotation: _FlatMatrix,
    instance_id: int,
    instance_ids: np.ndarray,
    face_indices: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
    normals: np.ndarray,
    albedo: np.ndarray,
) -> None:
    """Write `offsets`, `normals` and `albedo` at the pixels where `instance_id` is visible."""
    for row in range(instance_ids.shape[0]):
        for column in range(instance_ids.shape[1]):
            if instance_ids[row, column] != instance_id:
                continue
            face = face_indices[row, column]
            a, b, c = np.uint32(faces[face, 0]), np.uint32(faces[face, 1]), np.uint32(faces[face, 2])
            wa, wb, wc = weights[row, column, 0], weights[row, column, 1], weights[row, column, 2]
            nx, ny, nz = _rotate_vector(
                rotation,
                wa * corner_normals[face, 0, 0]
                + wb * corner_normals[face, 1, 0]
                + wc * corner_normals[face, 2, 0],
                wa * corner_normals[face, 0, 1]
                + wb * corner_normals[face, 1, 1]
                + wc * corner_normals[face, 2, 1],
                wa * corner_normals[face, 0, 2]
                + wb * corner_normals[face, 1, 2]
                + wc * corner_normals[face, 2, 2],
            )
            scale = np.float32(-1) / np.sqrt(np.float32(nx * nx + ny * ny + nz * nz + 1e-30))
            normals[row, column, 0], normals[row, column, 1] = nx * scale, ny * scale
            normals[row, column, 2] = nz * scale

            wa, wb, wc = abs(wa), abs(wb), abs(wc)
            for k in range(3):
                offsets[row, column, k] = (
                    wa * vertices[a, k] + wb * vertices[b, k] + wc * vertices[c, k] - centre[k]
                )
            if len(texture):
                height, width = texture.shape[:2]
                u = (wa * uv[a, 0] + wb * uv[b, 0] + wc * uv[c, 0]) * width
                v = (1 - wa * uv[a, 1] - wb * uv[b, 1] - wc * uv[c, 1]) * height
                for k in range(3):
                    albedo[row, column, k] = (
                        texture[int(np.floor(v)) % height, int(np.floor(u)) % width, k] / 255
                    )
            elif len(colours):
                for k in range(3):
                    albedo[row, column, k] = (
                        wa * colours[a, k] + wb * colours[b, k] + wc * colours[c, k]
                    ) * (1 / 255)
            else:
                for k in range(3):
                    albedo[row, column, k] = DEFAULT_ALBEDO


@jit_kernel
def _shade_with_headlight(instance_ids: np.ndarray, normals: np.ndarray, albedo: np.ndarray) -> np.ndarray:
    image = np.full(albedo.shape, 255, np.uint8)
    for row in range(instance_ids.shape[0]):
        for column in range(instance_ids.shape[1]):
            if instance_ids[row, column] >= 0:
                intensity = 255 * (_AMBIENT_INTENSITY + _HEADLIGHT_INTENSITY * abs(normals[row, column, 2]))
                for k in range(3):
                    image[row, column, k] = albedo[row, column, k] * intensity + 0.5
    return image
