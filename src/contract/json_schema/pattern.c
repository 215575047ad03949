/*
 * pattern.c
 *		Compiling and matching regular expressions with PCRE2.
 *
 * PCRE2's own match limit is reset at each position of the subject, does not count the characters that a
 * repeat scans, and cannot be interrupted.  So every item of a pattern invokes count_match_steps(), which
 * counts the work and checks for interrupts.  It is safe to raise an error from that callout: the matcher
 * holds only memory, all of it in a memory context.
 */
#include "postgres.h"
#include "compat.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "contract/json_schema/pattern.h"

#define MAX_PATTERN_BYTES 4096
#define MAX_MATCH_MEMORY_KB (128 * 1024)
#define MAX_RETAINED_MEMORY ((Size) 64 * 1024)
#define MATCH_SETUP_STEPS 10
#define BYTES_PER_STEP 4
#define CLASS_BYTES_PER_STEP 32

#define COMPILE_OPTIONS                                                                                      \
	(PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_ALLOW_EMPTY_CLASS | PCRE2_MATCH_UNSET_BACKREF |                \
	 PCRE2_NEVER_BACKSLASH_C | PCRE2_AUTO_CALLOUT)

/* The state that all matches in this backend share. */
static struct
{
	MemoryContext memory;
	pcre2_match_context *context;
	pcre2_match_data *data; /* NULL until the other fields are initialized */
	bool oversized;			/* a match allocated more than MAX_RETAINED_MEMORY */
	const Pattern *pattern;
	int64 steps;
	PCRE2_SIZE position;
} matcher;

static void *
allocate_memory(PCRE2_SIZE size, void *memory)
{
	if (memory == matcher.memory && size > MAX_RETAINED_MEMORY)
		matcher.oversized = true;
	return MemoryContextAlloc(memory, size);
}

static void
free_memory(void *pointer, void *memory)
{
	if (pointer)
		pfree(pointer);
}

/*
 * PCRE2 does not report how many bytes a failed item read, so estimate an upper bound.  Only a counted repeat
 * or a back reference can read many.
 */
static int64
estimate_failure_steps(const Pattern *pattern, const pcre2_callout_block *block)
{
	PCRE2_SIZE bytes_read = Min((PCRE2_SIZE) pattern->longest_repeat, block->subject_length);

	for (size_t i = 1; pattern->has_back_references && i < block->capture_top; i++)
		bytes_read += BYTES_PER_STEP + block->offset_vector[2 * i + 1] - block->offset_vector[2 * i];
	return (int64) (bytes_read / BYTES_PER_STEP);
}

static int
count_match_steps(pcre2_callout_block *block, void *unused)
{
	int64 steps = 1;

	if (block->callout_flags & (PCRE2_CALLOUT_BACKTRACK | PCRE2_CALLOUT_STARTMATCH))
		steps += estimate_failure_steps(matcher.pattern, block);
	if (block->current_position > matcher.position)
		steps += (int64) (block->current_position - matcher.position) / BYTES_PER_STEP;
	matcher.position = block->current_position;

	/* Beyond U+00FF, a character is compared with each item of a class in turn. */
	matcher.steps -= steps * (1 + matcher.pattern->longest_class / CLASS_BYTES_PER_STEP);
	CHECK_FOR_INTERRUPTS();
	return matcher.steps < 0 ? PCRE2_ERROR_MATCHLIMIT : 0;
}

static void
reset_matcher(void)
{
	pcre2_general_context *general;

	matcher.data = NULL;
	if (matcher.memory == NULL)
		matcher.memory = AllocSetContextCreate(TopMemoryContext, "outbox patterns", ALLOCSET_SMALL_SIZES);
	MemoryContextReset(matcher.memory);
	matcher.oversized = false;

	general = pcre2_general_context_create(allocate_memory, free_memory, matcher.memory);
	matcher.context = pcre2_match_context_create(general);
	pcre2_set_callout(matcher.context, count_match_steps, NULL);
	pcre2_set_heap_limit(matcher.context, MAX_MATCH_MEMORY_KB);
	matcher.data = pcre2_match_data_create(1, general);
}

/* Digits after a literal brace count too, which only overestimates. */
static int
find_longest_repeat(const char *source)
{
	long longest = 0;

	for (const char *brace = strchr(source, '{'); brace; brace = strchr(brace + 1, '{'))
	{
		long count = strtol(brace + 1, NULL, 10);

		longest = Max(longest, count);
	}
	return (int) Min(longest, PG_UINT16_MAX);
}

Pattern *
pattern_compile(Bytes source, const char **error_message)
{
	pcre2_compile_context *context;
	Pattern *pattern;
	char *translated;
	int error;
	PCRE2_SIZE offset;
	uint32_t back_references;

	if (source.len > MAX_PATTERN_BYTES)
	{
		*error_message = psprintf("it is longer than %d bytes", MAX_PATTERN_BYTES);
		return NULL;
	}
	pattern = palloc(sizeof(Pattern));
	translated = pattern_translate(pg_server_to_any(pnstrdup(source.data, source.len), source.len, PG_UTF8),
								   &pattern->longest_class, error_message);
	if (translated == NULL)
		return NULL;

	context = pcre2_compile_context_create(
		pcre2_general_context_create(allocate_memory, free_memory, CurrentMemoryContext));
	pcre2_set_compile_extra_options(context, PCRE2_EXTRA_ALT_BSUX | PCRE2_EXTRA_ALLOW_SURROGATE_ESCAPES);
	pattern->source = source;
	pattern->longest_repeat = find_longest_repeat(translated);
	pattern->code = pcre2_compile((PCRE2_SPTR) translated, PCRE2_ZERO_TERMINATED, COMPILE_OPTIONS, &error,
								  &offset, context);
	pfree(translated);
	if (pattern->code == NULL)
	{
		PCRE2_UCHAR message[256];

		pcre2_get_error_message(error, message, sizeof(message));
		*error_message = pstrdup((char *) message);
		return NULL;
	}
	pcre2_pattern_info(pattern->code, PCRE2_INFO_SIZE, &pattern->size);
	pcre2_pattern_info(pattern->code, PCRE2_INFO_BACKREFMAX, &back_references);
	pattern->has_back_references = back_references > 0;
	return pattern;
}

bool
pattern_matches(const Pattern *pattern, Bytes subject, int64 *steps)
{
	Bytes utf8 = subject;
	int result;

	/* PCRE2 looks for a pattern's first and last character without calling back. */
	CHECK_FOR_INTERRUPTS();
	*steps -= MATCH_SETUP_STEPS + subject.len / 16;
	if (*steps < 0)
		return false;
	if (GetDatabaseEncoding() != PG_UTF8)
	{
		const char *converted = pg_server_to_any(subject.data, subject.len, PG_UTF8);

		if (converted != subject.data)
			utf8 = bytes_of_cstring(converted);
	}

	if (matcher.data == NULL || matcher.oversized)
		reset_matcher();
	matcher.pattern = pattern;
	matcher.steps = *steps;
	matcher.position = 0;
	result = pcre2_match(pattern->code, (PCRE2_SPTR) utf8.data, utf8.len, 0, PCRE2_NO_UTF_CHECK, matcher.data,
						 matcher.context);
	*steps = result < PCRE2_ERROR_NOMATCH ? -1 : matcher.steps;

	if (matcher.oversized)
		reset_matcher();
	if (utf8.data != subject.data)
		pfree(unconstify(char *, utf8.data));
	return result >= 0;
}
