#pragma once

#include "maskfuse/attention.h"
#include "maskfuse/cuda.h"
#include "maskfuse/distributed.h"
#include "maskfuse/error.h"
#include "maskfuse/kv_cache.h"
#include "maskfuse/limits.h"
#include "maskfuse/mask.h"
#include "maskfuse/pack.h"
#include "maskfuse/runtime.h"
#include "maskfuse/view.h"
