/* The record layer without sockets: records, sessions and the send buffer. */
#include "unit.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "macros.h"
#include "reference.h"
#include "session.h"
#include "wire.h"

enum {
    RECORDS_PER_KEY = 1 << 20,
    BATCH_BYTES = SESSION_BATCH_RECORDS * RECORD_PAYLOAD_BYTES,
    TEXT_BYTES = 4 << 20
};

static unsigned char text[TEXT_BYTES];

static int make_text(__attribute__((unused)) void **state)
{
    uint64_t seed = 1;

    for (size_t i = 0; i < sizeof text; i += sizeof seed)
        memcpy(text + i, &(uint64_t){random_next(&seed)}, sizeof seed);
    return 0;
}

/* Both directions have the key 00 01 ... 1f, so any such session can read any other. */
static session *new_sealed(void)
{
    session_keys keys;

    for (size_t i = 0; i < sizeof(job_key); i++)
        keys.sending.bytes[i] = keys.receiving.bytes[i] = (unsigned char)i;

    session *made = session_new(&keys);
    assert_non_null(made);
    return made;
}

/* Moves what the session has made for the wire to the end of `wire`. */
static void take_wire(session *from, buffer *wire)
{
    send_buffer *out = session_outgoing(from);
    struct iovec part;

    while (send_buffer_peek(out, &part, 1) == 1) {
        put_bytes(wire, (blob){part.iov_base, part.iov_len});
        send_buffer_note_sent(out, part.iov_len);
    }
    send_buffer_release(out, out->sent);
}

static void deliver(buffer *wire, session *to)
{
    while (buffer_length(wire) > 0) {
        struct iovec room = session_make_room(to, buffer_length(wire));
        size_t bytes = MIN(room.iov_len, buffer_length(wire));

        memcpy(room.iov_base, wire->data + wire->begin, bytes);
        session_note_received(to, bytes);
        buffer_consume(wire, bytes);
    }
}

/* Known answers */

static const char sentence[] = "Three ranks, one sum, and nobody else.";

enum {
    SENTENCE_BYTES = sizeof sentence - 1
};

typedef struct answer {
    const char *payload;
    const char *tag;
} answer;

/* From Python's cryptography 38.0.4. That calls OpenSSL, so they were also computed with an
 * independent implementation of AES-GCM, which agrees.
 *
 *     key = bytes(range(32))
 *     if number >= 2**20:
 *         key = hmac.digest(key, b"next", "sha256")
 *     payload_and_tag = AESGCM(key).encrypt(number.to_bytes(12, "little"), sentence, None) */
static const answer first_answers[] = {
    {"5ad4c7bbd00cf1dc66c3da193843fffcf230233e04a10141e4beddeca790392f6e3a8acf4fdc",
     "9b1abbd46a4aaca75c37717fee7afc6b"},
    {"b644f05ac18f9e66246f76ef1caee6aeec12ba4350880a7c2a3f33917f49e309cc999cba458c",
     "6fc18add181c0c89d1cc9f97d84d54ce"}};
static const answer last_of_first_key = {
    "95ff1a27e1f3c93d46ebdfb15a56b4c411e3c25fc44154d75d16d29e011ef619693a71b20e61",
    "d3ad3cb732b933e1418d97ff7360a682"};
static const answer first_of_second_key = {
    "5a0edfdde8afbed7daef0199042256880ab8e3c8370d3909d70b3f44e7d091139959d7d4897a",
    "54ec975c9c34c71795a5ef58f16ad57d"};

static void assert_is_record(const buffer *wire, const answer *expected)
{
    char wanted[2 * (sizeof(record_header) + SENTENCE_BYTES) + 1];
    char found[sizeof wanted];

    (void)snprintf(wanted, sizeof wanted, "26000000d9ffffff%s%080d%s", expected->tag, 0,
                   expected->payload);
    assert_int_equal(buffer_length(wire), sizeof wanted / 2);
    for (size_t i = 0; i < buffer_length(wire); i++)
        (void)snprintf(found + 2 * i, 3, "%02x", wire->data[wire->begin + i]);
    assert_string_equal(found, wanted);
}

static void pass_sentence(session *from, session *to, const answer *expected)
{
    char *start = (char *)sentence;
    struct iovec parts[] = {{start, 5}, {NULL, 0}, {start + 5, SENTENCE_BYTES - 5}};
    char heard[sizeof sentence] = "";
    buffer wire = {0};

    assert_int_equal(session_write(from, parts, 3, SIZE_MAX), SENTENCE_BYTES);
    take_wire(from, &wire);
    assert_is_record(&wire, expected);
    deliver(&wire, to);
    assert_int_equal(session_read(to, &(struct iovec){heard, sizeof heard}, 1), SENTENCE_BYTES);
    assert_string_equal(heard, sentence);
    buffer_free(&wire);
}

TEST(a_record_is_aes_256_gcm_with_its_number_for_a_nonce)
{
    session *from = new_sealed();
    session *to = new_sealed();

    pass_sentence(from, to, &first_answers[0]);
    pass_sentence(from, to, &first_answers[1]);
    session_free(from);
    session_free(to);
}

/* The reader opens batches, so the change falls within one of those. */
TEST(both_ends_change_the_key_after_two_to_the_twentieth_records)
{
    session *from = new_sealed();
    session *to = new_sealed();
    struct iovec whole = {(char *)sentence, SENTENCE_BYTES};
    const answer *expected[] = {&last_of_first_key, &first_of_second_key};
    unsigned char heard[256];
    buffer wire = {0};

    for (size_t done = 0, count; done < RECORDS_PER_KEY - 1; done += count) {
        count = MIN(sizeof heard, RECORDS_PER_KEY - 1 - done);
        for (size_t i = 0; i < count; i++)
            assert_int_equal(session_write(from, &(struct iovec){text + done + i, 1}, 1, 1), 1);
        take_wire(from, &wire);
        deliver(&wire, to);
        assert_int_equal(session_read(to, &(struct iovec){heard, sizeof heard}, 1), count);
        assert_memory_equal(heard, text + done, count);
    }
    for (int i = 0; i < 2; i++) {
        assert_int_equal(session_write(from, &whole, 1, SIZE_MAX), SENTENCE_BYTES);
        take_wire(from, &wire);
        assert_is_record(&wire, expected[i]);
        deliver(&wire, to);
    }
    assert_int_equal(session_read(to, &(struct iovec){heard, sizeof heard}, 1), 2 * SENTENCE_BYTES);
    assert_memory_equal(heard, sentence, SENTENCE_BYTES);
    assert_memory_equal(heard + SENTENCE_BYTES, sentence, SENTENCE_BYTES);
    buffer_free(&wire);
    session_free(from);
    session_free(to);
}

/* The cipher pool */

/* Seals the whole text, in batches whose parts end anywhere within their records. */
static buffer seal_text(cipher_pool *pool)
{
    session *from = new_sealed();
    buffer wire = {0};
    uint64_t seed = 2;

    session_use_pool(from, pool);
    for (size_t done = 0; done < TEXT_BYTES;) {
        size_t bytes = 1 + random_next(&seed) % BATCH_BYTES;

        bytes = MIN(bytes, TEXT_BYTES - done);

        size_t cut = random_next(&seed) % bytes;
        struct iovec parts[] = {{text + done, cut}, {text + done + cut, bytes - cut}};
        assert_int_equal(session_write(from, parts, 2, SIZE_MAX), bytes);
        take_wire(from, &wire);
        done += bytes;
    }
    session_free(from);
    return wire;
}

/* Returns how much of the text it got. If that is not all, there must be an error. */
static size_t open_text(cipher_pool *pool, buffer wire)
{
    static unsigned char heard[TEXT_BYTES];
    session *to = new_sealed();

    memset(heard, 0, sizeof heard);
    session_use_pool(to, pool);
    deliver(&wire, to);

    ssize_t got = session_read(to, &(struct iovec){heard, sizeof heard}, 1);
    assert_true(got > 0 && memcmp(heard, text, (size_t)got) == 0);
    for (int i = 0; i < 2 && got < TEXT_BYTES; i++) {
        assert_int_equal(session_read(to, &(struct iovec){heard, sizeof heard}, 1), -1);
        assert_int_equal(errno, EBADMSG);
    }
    session_free(to);
    return (size_t)got;
}

TEST(a_pool_makes_the_same_records_and_stops_at_the_same_altered_one)
{
    cipher_pool *pool = cipher_pool_new(3);
    buffer alone = seal_text(NULL);
    buffer shared = seal_text(pool);
    size_t position = 0;
    size_t before = 0;

    assert_non_null(pool);
    assert_int_equal(shared.end, alone.end);
    assert_memory_equal(shared.data, alone.data, alone.end);
    assert_int_equal(open_text(NULL, shared), TEXT_BYTES);
    assert_int_equal(open_text(pool, alone), TEXT_BYTES);

    for (int i = 0; i < 2 * SESSION_BATCH_RECORDS + 3; i++) {
        size_t length = record_read_length(alone.data + position);

        before += length;
        position += sizeof(record_header) + length;
    }
    alone.data[position + sizeof(record_header)] ^= 1;
    assert_int_equal(open_text(NULL, alone), before);
    assert_int_equal(open_text(pool, alone), before);
    buffer_free(&alone);
    buffer_free(&shared);
    cipher_pool_free(pool);
}

/* The send buffer */

/* The byte at each position is the text's, so these three numbers are the whole of a plain one. */
typedef struct model {
    size_t released;
    size_t sent;
    size_t end;
} model;

/* Every order of magnitude is as likely as another. */
static size_t draw_up_to(uint64_t *seed, size_t most)
{
    size_t drawn = random_next(seed) % (most + 1);

    return random_next(seed) % 4 == 0 ? most : drawn >> random_next(seed) % 16;
}

static void assert_peeks_right(const send_buffer *tested, const model *plain, int most)
{
    struct iovec parts[3];
    int count = send_buffer_peek(tested, parts, most);
    size_t position = plain->sent;

    assert_int_equal(tested->sent, plain->sent);
    assert_int_equal(tested->end, plain->end);
    assert_in_range(count, 0, most);
    for (int i = 0; i < count; position += parts[i++].iov_len) {
        assert_in_range(parts[i].iov_len, 1, plain->end - position);
        assert_true(memcmp(parts[i].iov_base, text + position, parts[i].iov_len) == 0);
    }
    assert_true(count == most || position == plain->end);
}

/* Blocks go whole, so less than a block of what was released may still be there. */
static void try_rewind(send_buffer *tested, model *plain, size_t position)
{
    if (!send_buffer_rewind(tested, position)) {
        assert_true(position < plain->released || position > plain->sent);
        return;
    }
    assert_true(position + RECORD_BYTES > plain->released && position <= plain->sent);
    plain->sent = plain->released = position;
}

static void change_at_random(send_buffer *tested, model *plain, uint64_t *seed)
{
    uint64_t choice = random_next(seed) % 32;

    if (choice < 16) {
        size_t bytes = 1 + draw_up_to(seed, RECORD_BYTES - 1);

        memcpy(send_buffer_append(tested, bytes), text + plain->end, bytes);
        plain->end += bytes;
    } else if (choice < 24) {
        size_t bytes = draw_up_to(seed, plain->end - plain->sent);

        send_buffer_note_sent(tested, bytes);
        plain->sent += bytes;
    } else if (choice < 26) {
        size_t position = plain->released + draw_up_to(seed, plain->end + 1 - plain->released);

        send_buffer_release(tested, position);
        plain->released = MIN(position, plain->sent);
    } else if (choice < 31) {
        try_rewind(tested, plain, plain->sent + 1 - draw_up_to(seed, plain->sent + 1));
    } else if (random_next(seed) % 4 == 0) {
        send_buffer_free(tested);
        plain->released = plain->sent = plain->end;
    }
}

TEST(a_send_buffer_behaves_as_a_plain_array)
{
    for (uint64_t first = 0; first < 40; first++) {
        send_buffer tested = {0};
        model plain = {0};
        uint64_t seed = first;

        while (plain.end + RECORD_BYTES <= TEXT_BYTES) {
            change_at_random(&tested, &plain, &seed);
            assert_peeks_right(&tested, &plain, 1 + (int)(random_next(&seed) % 3));
        }
        send_buffer_free(&tested);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_record_is_aes_256_gcm_with_its_number_for_a_nonce),
        cmocka_unit_test(both_ends_change_the_key_after_two_to_the_twentieth_records),
        cmocka_unit_test(a_pool_makes_the_same_records_and_stops_at_the_same_altered_one),
        cmocka_unit_test(a_send_buffer_behaves_as_a_plain_array),
    };

    return cmocka_run_group_tests(tests, make_text, NULL);
}
