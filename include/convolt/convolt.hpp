// The whole public API.
#pragma once

#include "convolt/builder.hpp"
#include "convolt/norm_operations.hpp"
#include "convolt/operations.hpp"
#include "convolt/prepare.hpp"
#include "convolt/text.hpp"
