"""The CUPTI structures that the kernel probes use.

Fields have the names and the order of CUPTI's headers, and a `gpu` test checks their offsets.
"""

from ctypes import POINTER, c_char_p, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p

from stardial.profiling._probes.cupti.library import define_parameters, define_structure

# Callbacks, and the arguments of a launch.

CallbackData = define_structure(
    "CUpti_CallbackData",
    callbackSite=c_uint32,
    functionName=c_char_p,
    functionParams=c_void_p,
    functionReturnValue=POINTER(c_uint32),
    symbolName=c_char_p,
    context=c_void_p,
    contextUid=c_uint32,
    correlationData=c_void_p,
    correlationId=c_uint32,
)
ResourceData = define_structure(
    "CUpti_ResourceData", context=c_void_p, resourceHandle=c_void_p, resourceDescriptor=c_void_p
)
ModuleData = define_structure(
    "CUpti_ModuleResourceData", moduleId=c_uint32, cubinSize=c_size_t, pCubin=c_void_p
)
_SHAPE = {f"{what}Dim{axis}": c_uint32 for what in ("grid", "block") for axis in "XYZ"}
_SHAPE |= {"sharedMemBytes": c_uint32}
Launch = define_structure("cuLaunchKernel_params", f=c_void_p, **_SHAPE, hStream=c_void_p)
LaunchConfig = define_structure("CUlaunchConfig", **_SHAPE, hStream=c_void_p)
LaunchEx = define_structure("cuLaunchKernelEx_params", config=POINTER(LaunchConfig), f=c_void_p)

# PC sampling and source lines.

Context = define_parameters("CUpti_PCSamplingEnableParams", ctx=c_void_p)
ReasonCount = define_parameters(
    "CUpti_PCSamplingGetNumStallReasonsParams", ctx=c_void_p, numStallReasons=POINTER(c_size_t)
)
Reasons = define_parameters(
    "CUpti_PCSamplingGetStallReasonsParams",
    ctx=c_void_p,
    numStallReasons=c_size_t,
    stallReasonIndex=POINTER(c_uint32),
    stallReasons=POINTER(c_void_p),
)
Attribute = define_structure(
    "CUpti_PCSamplingConfigurationInfo",
    attributeType=c_uint32,
    attributeStatus=c_uint32,
    attributeData=c_uint64 * 3,
)
Attributes = define_parameters(
    "CUpti_PCSamplingConfigurationInfoParams",
    ctx=c_void_p,
    numAttributes=c_size_t,
    pPCSamplingConfigurationInfo=POINTER(Attribute),
)
PcData = define_structure(
    "CUpti_PCSamplingPCData",
    size=c_size_t,
    cubinCrc=c_uint64,
    pcOffset=c_uint64,
    functionIndex=c_uint32,
    pad=c_uint32,
    functionName=c_char_p,
    stallReasonCount=c_size_t,
    stallReason=c_void_p,
    correlationId=c_uint32,
)
SamplingData = define_structure(
    "CUpti_PCSamplingData",
    size=c_size_t,
    collectNumPcs=c_size_t,
    totalSamples=c_uint64,
    droppedSamples=c_uint64,
    totalNumPcs=c_size_t,
    remainingNumPcs=c_size_t,
    rangeId=c_uint64,
    pPcData=POINTER(PcData),
    nonUsrKernelsTotalSamples=c_uint64,
    hardwareBufferFull=c_uint8,
)
GetData = define_parameters("CUpti_PCSamplingGetDataParams", ctx=c_void_p, pcSamplingData=c_void_p)
Crc = define_structure(
    "CUpti_GetCubinCrcParams", size=c_size_t, cubinSize=c_size_t, cubin=c_char_p, cubinCrc=c_uint64
)
Correlation = define_structure(
    "CUpti_GetSassToSourceCorrelationParams",
    size=c_size_t,
    cubin=c_char_p,
    functionName=c_char_p,
    cubinSize=c_size_t,
    lineNumber=c_uint32,
    pcOffset=c_uint64,
    fileName=c_char_p,
    dirName=c_char_p,
)

# SASS metrics.

Initialize = define_parameters("CUpti_Profiler_Initialize_Params")
Availability = define_parameters(
    "CUpti_Profiler_GetCounterAvailability_Params",
    ctx=c_void_p,
    counterAvailabilityImageSize=c_size_t,
    pCounterAvailabilityImage=c_void_p,
)
ChipName = define_parameters(
    "CUpti_Device_GetChipName_Params", deviceIndex=c_size_t, pChipName=c_char_p
)
Metric = define_structure(
    "CUpti_SassMetrics_MetricDetails",
    metricId=c_uint64,
    pMetricName=c_char_p,
    pMetricDescription=c_char_p,
)
MetricProperties = define_parameters(
    "CUpti_SassMetrics_GetProperties_Params",
    pChipName=c_char_p,
    pMetricName=c_char_p,
    metric=Metric,
)
MetricConfig = define_structure(
    "CUpti_SassMetrics_Config", metricId=c_uint64, outputGranularity=c_uint8
)
SetConfig = define_parameters(
    "CUpti_SassMetricsSetConfig_Params",
    numOfMetricConfig=c_size_t,
    pConfigs=POINTER(MetricConfig),
    deviceIndex=c_uint32,
)
UnsetConfig = define_parameters("CUpti_SassMetricsUnsetConfig_Params", deviceIndex=c_uint32)
Enable = define_parameters(
    "CUpti_SassMetricsEnable_Params", ctx=c_void_p, enableLazyPatching=c_uint8
)
Disable = define_parameters(
    "CUpti_SassMetricsDisable_Params", ctx=c_void_p, numOfDroppedRecords=c_size_t
)
_COUNTS = {"ctx": c_void_p, "numOfPatchedInstructionRecords": c_size_t, "numOfInstances": c_size_t}
DataProperties = define_parameters("CUpti_SassMetricsGetDataProperties_Params", **_COUNTS)
MetricData = define_parameters(
    "CUpti_SassMetrics_Data",
    cubinCrc=c_uint32,
    functionIndex=c_uint32,
    functionName=c_char_p,
    pcOffset=c_uint32,
    pInstanceValues=c_void_p,
)
Flush = define_parameters(
    "CUpti_SassMetricsFlushData_Params", **_COUNTS, pMetricsData=POINTER(MetricData)
)
Flush.last_sized_field = "numOfInstances"  # the header's size leaves out pMetricsData
