"""/metrics, REST and the page, from the latest published state. Never calls NVML or reads /proc."""
