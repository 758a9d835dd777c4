"""World models that predict frames from frames and actions, and how their frames are read."""

from marionette_env.video.contract import check_video_model
from marionette_env.video.protocol import VideoModel
from marionette_env.video.state_model import StateVideoModel

__all__ = ["StateVideoModel", "VideoModel", "check_video_model"]
