#include "charts.h"

#include <math.h>

#include "macros.h"

enum {
    MOST_BARS = 64,
    SHOWN_TENSORS = 8,
    /* These size the history's plot, and the margins for its labels. */
    PLOT_WIDTH = 840,
    PLOT_HEIGHT = 140,
    PLOT_LEFT = 64,
    PLOT_TOP = 10,
    PLOT_BOTTOM = 22
};

/* Starts a table's row with a title, a bar of the caller's rectangles, and a figure. More cells may
 * follow. */
static void open_bar(html *out, const char *title, bool is_slowest)
{
    html_text(out, is_slowest ? "<tr class=slowest><th>" : "<tr><th>", title,
              "</th><td class=bar><svg>");
}

static void close_bar(html *out, figure value)
{
    html_markup(out, "</svg></td><td>%s</td>", value.string);
}

static void draw_rank(html *out, const profile *profile, const rank_profile *rank, double longest)
{
    double left = 0;

    open_bar(out, profile_title(profile, rank).string, rank == profile->slowest);
    for (int part = 0; part < profile->part_count; part++) {
        double width = 100 * fraction(rank->step.of[part], longest);

        html_markup(out,
                    "<rect class=part%d x='%.2f%%' width='%.2f%%' height='100%%'>"
                    "<title>%s: %s</title></rect>",
                    part, left, width, part_names[part], format_time(rank->step.of[part]).string);
        left += width;
    }
    close_bar(out, format_time(wall_time(&rank->step)));
    html_markup(out, "</tr>\n");
}

void chart_ranks(html *out, const profile *profile)
{
    int stride = DIVIDE_UP(profile->count, MOST_BARS);
    double longest = 0;

    for (int i = 0; i < profile->count; i++)
        longest = fmax(longest, wall_time(&profile->ranks[i].step));
    if (stride > 1)
        html_markup(out, "<p class=aside>Each bar is the slowest of %d neighbours.</p>", stride);
    html_markup(out, "<table id=ranks>\n");
    for (int first = 0; first < profile->count; first += stride) {
        const rank_profile *shown = &profile->ranks[first];

        for (int i = first; i < MIN(first + stride, profile->count); i++) {
            if (own_time(&profile->ranks[i]) > own_time(shown))
                shown = &profile->ranks[i];
        }
        draw_rank(out, profile, shown, longest);
    }
    html_markup(out, "</table>\n");
}

static double mean_period(const measures *bucket)
{
    return fraction(step_time(bucket), bucket->of[STEPS]);
}

/* A first step that compiles the model would flatten all the others, so it may be clipped. */
static double top_of_history(const profile *profile, int count)
{
    const totals *totals = profile->totals;
    int first = (int)DIVIDE_UP(totals->warm_up_steps, totals->bucket_steps);
    double highest = 1;

    for (int i = first; i < count; i++)
        highest = fmax(highest, mean_period(&totals->history[i]));

    double tick = pow(10, floor(log10(highest))) / 2;
    return ceil(highest / tick) * tick;
}

static void draw_bucket(html *out, const totals *totals, int index, double width, double top)
{
    const measures *bucket = &totals->history[index];
    double room = PLOT_HEIGHT;

    html_markup(out, "<g><title>from step %.0f: %s</title>",
                (double)totals->bucket_steps * index + 1, format_time(mean_period(bucket)).string);
    for (int part = 0; part < OUTSIDE; part++) {
        double height = fmin(PLOT_HEIGHT * bucket->of[part] / bucket->of[STEPS] / top, room);

        room -= height;
        html_markup(out, "<rect class=part%d x='%.1f' y='%.1f' width='%.1f' height='%.1f'/>", part,
                    PLOT_LEFT + index * width, PLOT_TOP + room, 0.85 * width, height);
    }
    html_markup(out, "</g>\n");
}

/* Draws grid lines at the bottom, the middle and the top. */
static void draw_scale(html *out, double top)
{
    for (int line = 0; line <= 2; line++) {
        int y = PLOT_TOP + PLOT_HEIGHT - line * PLOT_HEIGHT / 2;

        html_markup(out, "<path d='M%d %dh%d'/><text x='%d' y='%d' text-anchor='end'>%s</text>\n",
                    PLOT_LEFT, y, PLOT_WIDTH, PLOT_LEFT - 8, y + 4,
                    line > 0 ? format_time(top * line / 2).string : "0");
    }
}

void chart_history(html *out, const profile *profile)
{
    const totals *totals = profile->totals;
    int height = PLOT_TOP + PLOT_HEIGHT + PLOT_BOTTOM;
    int count = 1;

    while (count < HISTORY_BUCKETS && totals->history[count].of[STEPS] > 0)
        count++;

    double top = top_of_history(profile, count);
    html_markup(out, "<svg id=history role=img aria-label='Step time' viewBox='0 0 %d %d'>\n",
                PLOT_LEFT + PLOT_WIDTH, height);
    draw_scale(out, top);
    for (int i = 0; i < count; i++)
        draw_bucket(out, totals, i, (double)PLOT_WIDTH / count, top);
    html_markup(out,
                "<text x='%d' y='%d'>step 1</text>"
                "<text x='%d' y='%d' text-anchor='end'>step %.0f</text></svg>\n",
                PLOT_LEFT, height - 4, PLOT_LEFT + PLOT_WIDTH, height - 4, (double)totals->steps);
}

void chart_tensors(html *out, const totals *totals)
{
    html_markup(out, "<table id=tensors>\n");
    for (size_t i = 0; i < MIN(totals->tensors.count, SHOWN_TENSORS); i++) {
        const tensor *each = &totals->tensors.items[i];

        open_bar(out, escape_name(&each->name).string, false);
        html_markup(out, "<rect class=part%d width='%.2f%%' height='100%%'/>", COMMUNICATION,
                    100 * each->bytes / totals->tensors.items[0].bytes);
        close_bar(out, format_bytes(each->bytes / each->count));
        html_markup(out, "<td>%.0f%%</td></tr>\n", 100 * each->bytes / totals->operation_bytes);
    }
    html_markup(out, "</table>\n");
}
