"""The hosts that are known to sell model calls."""

from fnmatch import fnmatchcase
from functools import lru_cache

MODEL_HOSTS = (
    *("api.openai.com", "*.api.openai.com", "api.anthropic.com", "api.x.ai", "*.api.x.ai"),
    *("generativelanguage.googleapis.com", "*aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com"),
    *("*.openai.azure.com", "*.openai.azure.us", "*.ai.azure.com", "*.cognitiveservices.azure.com"),
    *("*.api.cognitive.microsoft.com", "models.github.ai"),
    *("bedrock*.amazonaws.com", "bedrock*.api.aws", "runtime.sagemaker.*.amazonaws.com"),
    *("openrouter.ai", "*.openrouter.ai", "ai-gateway.vercel.sh", "gateway.ai.cloudflare.com"),
    *("api.portkey.ai", "oai.helicone.ai", "api.mistral.ai", "api.cohere.com", "api.cohere.ai"),
    *("api.groq.com", "api.cerebras.ai", "api.sambanova.ai", "api.together.xyz", "api.together.ai"),
    *("api.fireworks.ai", "api.deepinfra.com", "api.novita.ai", "api.replicate.com", "api.perplexity.ai"),
    *("api.deepseek.com", "api.moonshot.*", "api.minimax.io", "api.z.ai", "open.bigmodel.cn"),
    *("dashscope*.aliyuncs.com", "integrate.api.nvidia.com", "api.voyageai.com", "api.jina.ai"),
    *("router.huggingface.co", "api-inference.huggingface.co", "*.endpoints.huggingface.cloud"),
    *("inference.baseten.co", "*.ml.cloud.ibm.com"),
)


@lru_cache(maxsize=1024)
def is_model_host(address: str) -> bool:
    """`address` is `host:port`."""
    host = address.rpartition(":")[0]
    return any(fnmatchcase(host, pattern) for pattern in MODEL_HOSTS)
