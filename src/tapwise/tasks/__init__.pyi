from .beamforming import Beamforming as Beamforming
from .beamforming import beamform as beamform
from .cancellation import Cancellation as Cancellation
from .cancellation import cancel as cancel
from .identification import Identification as Identification
from .identification import identify as identify
from .prediction import Prediction as Prediction
from .prediction import predict as predict
