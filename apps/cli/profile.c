/* --profile: a page that needs nothing else, and beside it a trace for Chrome or Perfetto. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli.h"

static const char page_start[] =
    "<!doctype html><html lang=en><meta charset=utf-8><title>Gander profile</title><style>"
    "body{font:15px system-ui,sans-serif;margin:2em;color:#222}canvas{width:100%;cursor:grab}"
    "table{border-collapse:collapse}td,th{padding:.3em .9em;text-align:right;border-bottom:1px "
    "solid #ddd}"
    "td:first-child,th:first-child{text-align:left}i{display:inline-block;width:.8em;height:.8em;"
    "margin-right:.5em}"
    "</style><h1>Gander profile</h1>\n";

/* Each span is an operator, a thread, and a start and an end in microseconds. */
static const char page_script[] =
    "const canvas = document.querySelector('canvas'), pen = canvas.getContext('2d'), lane = 26;\n"
    "const threads = spans.reduce((n, s) => Math.max(n, s[1] + 1), 1);\n"
    "const total = spans.reduce((end, s) => Math.max(end, s[3]), 1);\n"
    "let from = 0, length = total;\n"
    "const timeAt = event => from + length * event.offsetX / canvas.width;\n"
    "function draw() {\n"
    "  from = Math.max(0, Math.min(from, total - length));\n"
    "  canvas.width = canvas.clientWidth;\n"
    "  canvas.height = threads * lane + 20;\n"
    "  const scale = canvas.width / length;\n"
    "  for (const [operator, thread, start, end] of spans) {\n"
    "    if (end < from || start > from + length) continue;\n"
    "    pen.fillStyle = `hsl(${operator * 137.5} 60% 50%)`;\n"
    "    pen.fillRect((start - from) * scale, thread * lane, (end - start) * scale, lane - 3);\n"
    "  }\n"
    "  pen.fillStyle = '#222';\n"
    "  pen.font = '12px sans-serif';\n"
    "  for (let i = 0; i < 8; i++)\n"
    "    pen.fillText(`| ${((from + length * i / 8) / 1000).toFixed(2)} ms`, canvas.width * i / "
    "8,\n"
    "                 threads * lane + 12);\n"
    "}\n"
    "canvas.onwheel = event => {\n"
    "  event.preventDefault();\n"
    "  const time = timeAt(event);\n"
    "  length = Math.max(20, Math.min(total, length * (event.deltaY > 0 ? 1.4 : 1 / 1.4)));\n"
    "  from = time - length * event.offsetX / canvas.width;\n"
    "  draw();\n"
    "};\n"
    "canvas.onmousemove = event => {\n"
    "  if (event.buttons) {\n"
    "    from -= length * event.movementX / canvas.width;\n"
    "    draw();\n"
    "  }\n"
    "  const time = timeAt(event), thread = Math.floor(event.offsetY / lane);\n"
    "  const span = spans.find(s => s[1] == thread && s[2] <= time && time <= s[3]);\n"
    "  canvas.title = span ? `${names[span[0]]}: ${(span[3] - span[2]).toFixed(1)} \\u00b5s` : "
    "'';\n"
    "};\n"
    "onresize = draw;\n"
    "draw();\n";

static void write_table(FILE *page, const gander_timeline *t, const double ceilings[3])
{
    double total = 0;
    for (size_t i = 0; i < t->operator_count; i++)
        total += t->operators[i].seconds;
    fprintf(page,
            "<h2>Operators</h2><p>%.1f ms on the wall clock; threads' times are not "
            "added.<table><tr><th>Operator"
            "<th>Calls<th>Pieces a call<th>ms<th>Share<th>Rate<th>Ceiling<th>Of the ceiling\n",
            total * 1e3);
    for (size_t i = 0; i < t->operator_count; i++) {
        const gander_operator *op = &t->operators[i];
        const double rate = op->work / op->seconds, ceiling = ceilings[op->limit];
        const char *unit = op->limit == GANDER_MEMORY_BOUND ? "GB/s" : "Gop/s";
        fprintf(page,
                "<tr><td><i style='background:hsl(%.1f 60%% "
                "50%%)'></i>%s<td>%zu<td>%zu<td>%.1f<td>%.1f%%<td>%.1f %s<td>%.1f %s<td>%.0f%%\n",
                137.5 * (double)i, op->name, op->calls, op->pieces / op->calls, op->seconds * 1e3,
                100 * op->seconds / total, rate / 1e9, unit, ceiling / 1e9, unit,
                100 * rate / ceiling);
    }
    fputs("</table>\n", page);
}

static double microseconds(const gander_timeline *t, double time)
{
    return fmax(0, time - t->spans[0].start) * 1e6;
}

static void write_page(FILE *page, const gander_timeline *t, const double ceilings[3])
{
    fputs(page_start, page);
    fprintf(page,
            "<h2>Timeline</h2><p>A lane for each thread. Scroll to zoom, and drag to "
            "move.%s</p><canvas></canvas>\n",
            t->cut ? " Only the start of the run is shown; the table covers all of it." : "");
    write_table(page, t, ceilings);
    fputs("<script>\nconst names = [", page);
    for (size_t i = 0; i < t->operator_count; i++)
        fprintf(page, "'%s',", t->operators[i].name);
    fputs("];\nconst spans = [", page);
    for (const gander_profile_span *s = t->spans; s < t->spans + t->span_count; s++)
        fprintf(page, "[%u,%u,%.1f,%.1f],", s->operator_index, s->thread, microseconds(t, s->start),
                microseconds(t, s->end));
    fprintf(page, "];\n%s</script></html>\n", page_script);
}

static void write_trace(FILE *trace, const gander_timeline *t)
{
    fputs("{\"traceEvents\": [", trace);
    for (const gander_profile_span *s = t->spans; s < t->spans + t->span_count; s++)
        fprintf(trace,
                "%s\n{\"name\": \"%s\", \"ph\": \"X\", \"pid\": 1, \"tid\": %u, \"ts\": %.3f, "
                "\"dur\": %.3f}",
                s == t->spans ? "" : ",", t->operators[s->operator_index].name, s->thread,
                microseconds(t, s->start), (s->end - s->start) * 1e6);
    fputs("]}\n", trace);
}

static bool close_file(FILE *file)
{
    bool written = file && !ferror(file);
    return file && !fclose(file) && written;
}

static int write_profile(const arguments *args, const gander_timeline *timeline)
{
    gander_options options = args->options;
    gander_ceilings measured;
    gander_error error;
    options.quant = GANDER_Q8;
    if (gander_machine_measure(&measured, &options, &error))
        return fail_with(&error);
    const double ceilings[] = {[GANDER_MEMORY_BOUND] = measured.read_bytes_per_s,
                               [GANDER_Q8_BOUND] = measured.operations_per_s,
                               [GANDER_FLOAT_BOUND] = measured.float_operations_per_s};

    text trace_path = {0};
    text_append(&trace_path, args->profile, strlen(args->profile) - strlen(".html"));
    text_append(&trace_path, ".trace.json", strlen(".trace.json"));
    FILE *page = fopen(args->profile, "w"), *trace = page ? fopen(trace_path.data, "w") : NULL;
    if (trace) {
        write_page(page, timeline, ceilings);
        write_trace(trace, timeline);
    }
    bool written = close_file(trace);
    written = close_file(page) && written;
    if (written)
        fprintf(stderr, "Wrote %s and %s.\n", args->profile, trace_path.data);
    else
        fail("cannot write %s or its trace: %s; choose another place", args->profile,
             strerror(errno));
    free(trace_path.data);
    return written ? EXIT_SUCCESS : EXIT_FAILURE;
}

int run_profiled(const command *cmd, arguments *args)
{
    if (!args->profile)
        return cmd->run(args);
    const char *extension = strrchr(args->profile, '.');
    if (!extension || strcasecmp(extension, ".html") != 0)
        return misuse("--profile takes a file name that ends in .html");
    if (!(args->options.profile = gander_profile_create()))
        return fail("out of memory; leave out --profile");
    int status = cmd->run(args);
    const gander_timeline timeline = gander_profile_read(args->options.profile);
    if ((timeline.span_count || !status) && write_profile(args, &timeline) && !status)
        status = EXIT_FAILURE;
    gander_profile_destroy(args->options.profile);
    return status;
}
