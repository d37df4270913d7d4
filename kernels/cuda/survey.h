#pragma once

#include "kernels/choice/gpu_survey.h"

namespace quaver::cuda {

// See survey_gpus.
GpuSurvey survey(bool with_libraries = false);

}  // namespace quaver::cuda
