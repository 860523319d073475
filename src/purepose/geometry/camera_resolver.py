"""The camera of an image: from a calibration, a field of view, or the image's EXIF."""

from dataclasses import replace
from pathlib import Path

from purepose.errors import InputError, Parameter, prefix_errors
from purepose.geometry.camera import Camera
from purepose.io.images import read_orientation
from purepose.io.intrinsics.calibration_file import read_calibrations
from purepose.io.intrinsics.record import orient_camera
from purepose.io.intrinsics.selection import Size, build_camera, get_size, select_calibration

_CAMERA = Parameter("camera")


class CameraResolver:
    """Resolves the camera of each image. With neither `file` nor `fov`, it reads the image's EXIF.

    `rescale` accepts scaled images. The keywords are those of `Camera.from_file`.
    """

    def __init__(
        self,
        file: Path | None,
        fov: float | None = None,
        rescale: bool = False,
        *,
        rectified: bool = False,
        camera_id: str | None = None,
        allow_unusual: bool = False,
    ) -> None:
        if file is not None and fov is not None:
            raise InputError(t"give {_CAMERA} or {Parameter('fov')}, not both")
        for name, value in {"rescale": rescale, "rectified": rectified, "camera_id": camera_id}.items():
            if value and file is None:
                option = Parameter(name)
                raise InputError(
                    t"{option} applies to a calibration file: give {_CAMERA}, or remove {option}"
                )
        if fov is not None:
            Camera.from_fov(fov, 1, 1, allow_unusual=allow_unusual)
        self._file, self._fov, self._rescale, self._allow_unusual = file, fov, rescale, allow_unusual
        self._calibrations = [] if file is None else read_calibrations(file, rectified, camera_id)
        if rescale and not any(calibration.has_size for calibration in self._calibrations):
            raise InputError(t"{file}: {Parameter('rescale')} requires the calibration's width and height")

    @property
    def size(self) -> Size | None:
        """The calibration's size, if it states exactly one."""
        sizes = {get_size(calibration.camera) for calibration in self._calibrations if calibration.has_size}
        return sizes.pop() if len(sizes) == 1 else None

    def get_camera(self, image_path: Path | None, size: Size | None) -> Camera:
        """Return the camera of the upright image, whose width and height are `size`."""
        if self._file is not None:
            calibrations = self._calibrations
            if image_path is not None and calibrations[0].ignores_orientation:
                orientation = read_orientation(image_path)
                calibrations = [
                    replace(calibration, camera=orient_camera(calibration.camera, orientation))
                    for calibration in calibrations
                ]
            with prefix_errors(self._file):
                calibration = select_calibration(calibrations, image_path, size)
                camera = Camera.from_intrinsics(build_camera(calibration, size, self._allow_unusual))
                return self._rescale_camera(camera, size)
        if self._fov is not None and size is not None:
            return Camera.from_fov(self._fov, *size, allow_unusual=self._allow_unusual)
        assert image_path is not None
        return Camera.from_exif(image_path, allow_unusual=self._allow_unusual)

    def _rescale_camera(self, camera: Camera, size: Size | None) -> Camera:
        if self._rescale and size is not None and abs(camera.height * size[0] / camera.width - size[1]) <= 1:
            return camera.resized(*size)
        return camera
