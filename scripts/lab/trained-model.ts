import { existsSync } from 'node:fs';
import { copyFile, rename } from 'node:fs/promises';
import { join } from 'node:path';
import { runtimeMatches } from '../../core/upstream/pin.ts';
import { TOOLS_DIR } from '../launcher/paths.js';
import { fetchFromHub, type HubModel } from './hub.ts';
import { type Ollama, startOllama } from './ollama.ts';
import { callOllama, createModel } from './ollama-api.ts';

/** Apache-2.0, 270 MB, trained to 8192 tokens. */
export const TRAINED_MODEL: HubModel = {
  repository: 'HuggingFaceTB/SmolLM2-135M-Instruct',
  files: {
    'config.json': '8eb740e8bbe4cff95ea7b4588d17a2432deb16e8075bc5828ff7ba9be94d982a',
    'tokenizer_config.json': '4ec77d44f62efeb38d7e044a1db318f6a939438425312dfa333b8382dbad98df',
    'tokenizer.json': '9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c',
    'model.safetensors': '5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c',
  },
};

const FOLDER = join(TOOLS_DIR, 'models', TRAINED_MODEL.repository);

// The format and the system prompt it was trained with, as in its tokenizer_config.json.
const SETTINGS = {
  template: `{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
`,
  system: 'You are a helpful AI assistant named SmolLM, trained by Hugging Face',
  parameters: { stop: ['<|im_end|>', '<|im_start|>'] },
};

/** Creates a small model that really chats, downloading it once into .tools/models. Returns its digest. */
export async function createTrainedModel(ollama: Ollama, name: string): Promise<string> {
  if (runtimeMatches(ollama.version, '>=0.40.0-0')) {
    throw new Error(`Ollama ${ollama.version} runs safetensors only on MLX, and no longer converts them`);
  }
  const files = await fetchFromHub(TRAINED_MODEL, FOLDER);
  return createModel(ollama.url, name, files, SETTINGS);
}

/** The path of the same model as a GGUF file with its chat template. Ollama converts it once, into .tools/models. */
export async function trainedGguf(): Promise<string> {
  const path = join(FOLDER, 'model.gguf');
  if (existsSync(path)) return path;
  const ollama = await startOllama({ version: '0.24.0' });
  try {
    await createTrainedModel(ollama, 'trained');
    const { modelfile }: { modelfile: string } = JSON.parse(
      await callOllama(ollama.url, '/api/show', { model: 'trained' }),
    );
    const blob = /^FROM (.+)$/m.exec(modelfile)?.[1];
    if (!blob) throw new Error(`Ollama names no file for the converted model:\n${modelfile}`);
    await copyFile(blob, `${path}.${process.pid}`);
    await rename(`${path}.${process.pid}`, path);
    return path;
  } finally {
    await ollama.stop();
  }
}
