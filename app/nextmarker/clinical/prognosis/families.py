"""The concrete prognosis models that a stored file may hold."""

from typing import Annotated

from pydantic import Field

from nextmarker.clinical.prognosis.discriminant import DiscriminantModel
from nextmarker.clinical.prognosis.joint import JointPrognosisModel

AnyPrognosisModel = Annotated[DiscriminantModel | JointPrognosisModel, Field(discriminator="variant")]
