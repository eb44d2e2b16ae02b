export interface ChatTemplateOptions {
  /** Writes an earlier turn's thinking between `<think>` tags. */
  thinking?: boolean;
  /** Jinja that ends the prompt, after the assistant's turn has been opened. */
  ending?: string;
}

/** ChatML in Jinja. llama-server learns from what it renders how calls and thinking are written. */
export function chatTemplate({ thinking = false, ending = '' }: ChatTemplateOptions = {}): string {
  const thought = '{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}';
  // A line break straight after a block tag is dropped, so none stands there.
  return `{% if tools %}<|im_start|>tools
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}<|im_end|>
{% endif %}{% for message in messages %}<|im_start|>{{ message.role }}
${thinking ? thought : ''}{{ message.content or '' }}{% for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
${ending}{% endif %}`;
}
