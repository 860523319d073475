"""Path tracing of tabletop scenes with Mitsuba 3, lit only by an environment map."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from purepose.errors import InputError, require_extra, wrap_read_errors
from purepose.geometry.camera import Camera
from purepose.geometry.pose import rotation_from_axis_angle
from purepose.rendering.rasteriser import DEFAULT_ALBEDO
from purepose.synthesis.tabletop import PosedMesh, Tabletop

_METAL = {"type": "roughconductor", "material": "Al", "distribution": "ggx"}
METALS = {"polished": _METAL | {"alpha": 0.04}, "brushed": _METAL | {"alpha_u": 0.06, "alpha_v": 0.35}}
MATERIALS = "matte", *METALS
_GAMMA = 2.2


class PathTracer:
    """`environment` is an equirectangular map in linear light; `finish` is the parts' material."""

    def __init__(self, environment: Path, finish: str, sample_count: int) -> None:
        with require_extra("path-tracing"):
            import mitsuba
        mitsuba.set_variant("scalar_rgb")  # The other variants require LLVM or CUDA.
        mitsuba.set_log_level(mitsuba.LogLevel.Error)
        self._mitsuba, self._finish, self._sample_count = mitsuba, finish, sample_count
        with wrap_read_errors(environment, "environment map"):
            self._environment_map = mitsuba.Bitmap(str(environment))
            if self._environment_map.width() != 2 * self._environment_map.height():
                raise InputError("an environment map must be twice as wide as it is high")

    def render_image(
        self, rng: np.random.Generator, scene: Tabletop, table_texture: np.ndarray
    ) -> np.ndarray:
        """Render `scene` as uint8 RGB with automatic exposure."""
        mitsuba, camera, table = self._mitsuba, scene.render.camera, scene.table
        table_from_environment = rotation_from_axis_angle(
            (0, 0, 1), rng.uniform(0, 2 * np.pi)
        ) @ rotation_from_axis_angle((1, 0, 0), np.pi / 2)
        cam_from_environment = np.eye(4)
        cam_from_environment[:3, :3] = table.cam_from_obj.rotation @ table_from_environment
        textured_table = replace(table.mesh, uv=(table.mesh.vertices[:, :2] > 0) * 1.0, texture=table_texture)
        objects = [*scene.objects, PosedMesh(textured_table, table.cam_from_obj)]
        world = {
            "type": "scene",
            "integrator": {"type": "path", "max_depth": 4, "rr_depth": 2},
            "sensor": self._build_sensor(camera),
            "sky": {
                "type": "envmap",
                "bitmap": self._environment_map,
                "to_world": mitsuba.ScalarTransform4f(cam_from_environment),
            },
            **{f"object{i}": self._build_shape(item, camera) for i, item in enumerate(objects)},
        }
        radiance = np.array(mitsuba.render(self._load_dict(world), seed=int(rng.integers(2**31))))
        exposure = 0.2 / max(np.minimum(radiance, np.percentile(radiance, 95)).mean(), 1e-9)
        return np.rint(255 * np.clip(exposure * radiance, 0, 1) ** (1 / _GAMMA)).astype(np.uint8)

    def _load_dict(self, description: dict[str, Any]) -> Any:
        # Parallel loading hangs on a single core.
        return self._mitsuba.load_dict(description, parallel=False, optimize=False)

    def _build_sensor(self, camera: Camera) -> dict[str, Any]:
        return {
            "type": "perspective",
            "fov": float(np.degrees(2 * np.arctan(camera.width / 2 / camera.fx))),
            "fov_axis": "x",
            "near_clip": 1e-4,
            "principal_point_offset_x": 0.5 - (camera.cx + 0.5) / camera.width,
            "principal_point_offset_y": 0.5 - (camera.cy + 0.5) / camera.height,
            "to_world": self._mitsuba.ScalarTransform4f(np.diag([-1.0, -1, 1, 1])),  # x left, y up.
            "sampler": {"type": "multijitter", "sample_count": self._sample_count},
            "film": {
                "type": "hdrfilm",
                "width": camera.width,
                "height": camera.height,
                "rfilter": {"type": "tent"},
            },
        }

    def _build_shape(self, posed_mesh: PosedMesh, camera: Camera) -> Any:
        mitsuba, mesh, corners = self._mitsuba, posed_mesh.mesh, posed_mesh.mesh.faces.ravel()
        # Mitsuba's pixels are square, so the scene is stretched instead.
        points = posed_mesh.cam_from_obj.apply(mesh.vertices) * (1, camera.fy / camera.fx, 1)
        planar_uv = (mesh.vertices - mesh.centre) @ np.array([(0.1, 1), (0.07, 0.7), (1, 0)]) / mesh.diameter
        uv = planar_uv if mesh.uv is None else mesh.uv * (1, -1) + (0, 1)  # Anisotropy follows u.
        normals = mesh.corner_normals.reshape(-1, 3) @ posed_mesh.cam_from_obj.rotation.T
        fields = (
            mitsuba.TensorXf(array.astype(np.float32)) for array in (points[corners], normals, uv[corners])
        )
        shape = mitsuba.Mesh(
            "", mitsuba.TensorXu(np.arange(len(corners), dtype=np.uint32).reshape(-1, 3)), *fields
        )
        shape.set_bsdf(self._load_dict({"type": "twosided", "bsdf": self._build_bsdf(posed_mesh)}))
        if mesh.colours is not None:
            shape.add_attribute("vertex_colour", mitsuba.TensorXf(_decode_gamma(mesh.colours[corners])))
        return shape

    def _build_bsdf(self, posed_mesh: PosedMesh) -> dict[str, Any]:
        if posed_mesh.index is not None and self._finish in METALS:
            return METALS[self._finish]
        colour: dict[str, Any] = {"type": "rgb", "value": DEFAULT_ALBEDO**_GAMMA}
        if posed_mesh.mesh.texture is not None:
            colour = {
                "type": "bitmap",
                "bitmap": self._mitsuba.Bitmap(_decode_gamma(posed_mesh.mesh.texture)),
                "raw": True,
            }
        elif posed_mesh.mesh.colours is not None:
            colour = {"type": "mesh_attribute", "name": "vertex_colour"}
        if posed_mesh.index is None:  # These cover most pixels, and a diffuse BSDF is much faster.
            return {"type": "diffuse", "reflectance": colour}
        return {"type": "principled", "base_color": colour, "roughness": 0.6, "specular": 0.25}


def _decode_gamma(colours: np.ndarray) -> np.ndarray:
    return ((colours / 255) ** _GAMMA).astype(np.float32)
