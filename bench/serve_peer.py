"""What people write without Darter: YOLOX behind FastAPI, with Pillow and ONNX Runtime on the CPU.

    python bench/serve_peer.py MODEL default|tuned

By default, requests share the threads of ONNX Runtime. Tuned, each core runs one request with one thread.
"""

import asyncio
import io
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from PIL import Image

MIN_SCORE, IOU = 0.3, 0.45

settings = onnxruntime.SessionOptions()
tuned = sys.argv[2] == "tuned"
settings.intra_op_num_threads = 1 if tuned else 0
session = onnxruntime.InferenceSession(sys.argv[1], settings, providers=["CPUExecutionProvider"])
port = session.get_inputs()[0]
side = port.shape[-1]
cells = np.array(
    [(x, y, step) for step in (8, 16, 32) for y in range(side // step) for x in range(side // step)]
)
pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)) if tuned else None)
app = FastAPI()


def detect(file: bytes) -> list[dict[str, object]]:
    picture = Image.open(io.BytesIO(file)).convert("RGB")
    scale = side / max(picture.size)
    boxed = Image.new("RGB", (side, side), (114, 114, 114))
    boxed.paste(
        picture.resize((int(picture.width * scale), int(picture.height * scale)), Image.Resampling.BILINEAR)
    )
    pixels = np.asarray(boxed).transpose(2, 0, 1)[None, ::-1].astype(np.float32)
    table = session.run(None, {port.name: pixels})[0][0]

    likely = table[:, 4] > MIN_SCORE
    table, grid = table[likely], cells[likely]
    ids, scores = table[:, 5:].argmax(1), table[:, 5:].max(1) * table[:, 4]
    centres, sizes = (table[:, :2] + grid[:, :2]) * grid[:, 2:], np.exp(table[:, 2:4]) * grid[:, 2:]
    boxes, areas = np.hstack([centres - sizes / 2, centres + sizes / 2]), sizes.prod(1)
    order = np.argsort(-scores)[: (scores > MIN_SCORE).sum()]
    found: list[dict[str, object]] = []
    while len(order):
        best, order = order[0], order[1:]
        found.append(
            {"id": int(ids[best]), "score": float(scores[best]), "box": (boxes[best] / scale).tolist()}
        )
        extents = np.minimum(boxes[order, 2:], boxes[best, 2:]) - np.maximum(
            boxes[order, :2], boxes[best, :2]
        )
        shared = extents.clip(0).prod(1)
        order = order[(shared <= IOU * (areas[order] + areas[best] - shared)) | (ids[order] != ids[best])]
    return found


async def predict(request: Request) -> JSONResponse:
    found = await asyncio.get_running_loop().run_in_executor(pool, detect, await request.body())
    return JSONResponse({"detections": found})


if __name__ == "__main__":
    app.post("/v1/models/{name}/predict")(predict)
    uvicorn.run(app, host="127.0.0.1", port=0, access_log=False, timeout_keep_alive=60)
