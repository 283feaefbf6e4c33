/* SPDX-License-Identifier: MIT */
#ifndef SHMCLIENT_HPP
#define SHMCLIENT_HPP

/*
 * libshmclient for C++17: types that own its handles, and exceptions for its errors. Each member is
 * the call of the same name in shmclient.h, which has the rules. See shmclient.hpp(3).
 */

#include <cerrno>
#include <chrono>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <shmclient.h>

namespace shmclient {

/* code() is the errno, and compares equal to a std::errc. what() starts with the sentence. */
class error : public std::system_error {
public:
        error(int number, const char *sentence, const char *with_marks = nullptr)
            : std::system_error(number, std::generic_category(), sentence),
              marked_(with_marks ? with_marks : sentence) {
        }

        /* For bindings: the sentence as shmc_last_error_marked() gave it. */
        const char *marked() const noexcept {
                return marked_.what();
        }

private:
        std::runtime_error marked_; /* a string that copies without throwing */
};

/* Throws for the result of a C call that failed. */
inline int check(int result) {
        if (result < 0)
                throw error(-result, shmc_last_error(), shmc_last_error_marked());
        return result;
}

/* For the members that end in _usec. Rounds up, and is SHMC_FOREVER for a duration's max(). */
template <class Rep, class Period>
constexpr uint64_t usec(std::chrono::duration<Rep, Period> time) {
        long double exact = std::chrono::duration<long double, std::micro>(time).count();

        if (!(exact > 0))
                return 0;
        if (time == time.max() || exact >= static_cast<long double>(SHMC_FOREVER))
                return SHMC_FOREVER;
        auto whole = static_cast<uint64_t>(exact);
        return static_cast<long double>(whole) < exact ? whole + 1 : whole;
}

/* A struct of shmclient.h, with its struct_size and every default. */
template <class Struct> struct sized : Struct {
        sized() noexcept : Struct() {
                this->struct_size = sizeof(Struct);
        }
};

using connect_options = sized<shmc_connect_options>;
using heap_options = sized<shmc_heap_options>;
using alloc_options = sized<shmc_alloc_options>;
using export_options = sized<shmc_export_options>;
using import_options = sized<shmc_import_options>;
using set_options = sized<shmc_set_options>;
using channel_options = sized<shmc_channel_options>;

/* A string argument. A NUL within it is refused, since C would see another name. */
class text {
public:
        text(const char *characters) noexcept : characters_(characters) {
        }
        text(const std::string &string) : characters_(string.c_str()) {
                if (string.find('\0') != std::string::npos)
                        throw error(EINVAL, "a name, key or token has a NUL in it");
        }
        operator const char *() const noexcept {
                return characters_;
        }

private:
        const char *characters_;
};

namespace detail {

/* Moves, and does not copy. An empty one makes calls give EINVAL. */
template <class Handle, Handle *(*end)(Handle *)> class owner {
public:
        owner() noexcept = default;
        explicit owner(Handle *handle) noexcept : handle_(handle) {
        }
        Handle *get() const noexcept {
                return handle_.get();
        }
        explicit operator bool() const noexcept {
                return get() != nullptr;
        }
        /* Ends it now. */
        void reset() noexcept {
                handle_.reset();
        }
        /* Hands it over to the caller. */
        Handle *detach() noexcept {
                return handle_.release();
        }

private:
        struct ender {
                void operator()(Handle *handle) const noexcept {
                        end(handle);
                }
        };
        std::unique_ptr<Handle, ender> handle_;
};

template <class Handle> class borrower {
public:
        borrower(Handle *handle) noexcept : handle_(handle) {
        }
        Handle *get() const noexcept {
                return handle_;
        }

private:
        Handle *handle_;
};

template <class Base> class buffer_calls : public Base {
public:
        using Base::Base;
        using Base::get;

        void *address() const noexcept {
                return shmc_buffer_address(get());
        }
        uint64_t size() const noexcept {
                return shmc_buffer_size(get());
        }
        uint64_t id() const noexcept {
                return shmc_buffer_id(get());
        }
        uint64_t flags() const noexcept {
                return shmc_buffer_flags(get());
        }
        std::string device() const {
                return get() ? shmc_buffer_device(get()) : "";
        }
        int local_device() const {
                return check(shmc_buffer_local_device(get()));
        }
        void wait() const {
                check(shmc_buffer_wait(get()));
        }
        void read(uint64_t offset, void *data, size_t size) const {
                check(shmc_read(get(), offset, data, size));
        }
        void write(uint64_t offset, const void *data, size_t size) const {
                check(shmc_write(get(), offset, data, size));
        }
        void check_canary() const {
                check(shmc_check(get()));
        }
        std::string export_token(const export_options &options = {}) const {
                char token[SHMC_TOKEN_MAX];

                check(shmc_export(get(), &options, token));
                return token;
        }
        /* The descriptor, which the caller closes, and the buffer's offset in it. */
        [[nodiscard]] std::pair<int, uint64_t> get_fd() const {
                uint64_t offset = 0;
                int fd = check(shmc_buffer_get_fd(get(), &offset));

                return { fd, offset };
        }
};

} // namespace detail

using buffer = detail::buffer_calls<detail::owner<shmc_buffer, shmc_release>>;
/* A buffer that a set or PyTorch owns, such as an entry's. */
using buffer_ref = detail::buffer_calls<detail::borrower<shmc_buffer>>;

namespace detail {

inline std::vector<shmc_buffer *> handles_of(const std::vector<buffer> &buffers) {
        std::vector<shmc_buffer *> handles;

        handles.reserve(buffers.size());
        for (const buffer &b : buffers)
                handles.push_back(b.get());
        return handles;
}

/* Allocates before the call, so that nothing can fail between it and the owners. */
template <class Call> std::vector<buffer> own_many(size_t n, Call call) {
        std::vector<shmc_buffer *> handles(n);
        std::vector<buffer> buffers(n);

        check(call(handles.data()));
        for (size_t i = 0; i < n; i++)
                buffers[i] = buffer(handles[i]);
        return buffers;
}

} // namespace detail

inline std::vector<std::string> export_many(const std::vector<buffer> &buffers,
                                            const export_options &options = {}) {
        auto tokens = std::make_unique<char[][SHMC_TOKEN_MAX]>(buffers.size());

        check(shmc_export_many(buffers.size(), detail::handles_of(buffers).data(), &options,
                               tokens.get()));
        return { tokens.get(), tokens.get() + buffers.size() };
}

/* Empties the vector, with fewer packets than its clear(). */
inline void release_many(std::vector<buffer> &buffers) {
        shmc_release_many(buffers.size(), detail::handles_of(buffers).data());
        for (buffer &b : buffers)
                b.detach();
        buffers.clear();
}

/* Its entries and their buffers are valid until it ends. */
class set : public detail::owner<shmc_set, shmc_set_close> {
public:
        using owner::owner;

        bool is_draft() const noexcept {
                return get() && version() == 0;
        }
        uint64_t version() const noexcept {
                return shmc_set_version(get());
        }
        std::string fingerprint() const {
                return get() ? shmc_set_fingerprint(get()) : "";
        }
        size_t count() const noexcept {
                return shmc_set_count(get());
        }
        const shmc_entry *entry(size_t index) const noexcept {
                return shmc_set_entry(get(), index);
        }
        const shmc_entry *find(text key) const noexcept {
                return shmc_set_find(get(), key);
        }
        /* Valid until the close, or until the commit if it gets no entry. */
        buffer_ref alloc(uint64_t size) {
                shmc_buffer *b = nullptr;

                check(shmc_set_alloc(get(), size, &b));
                return b;
        }
        uint64_t footprint(uint64_t size) const noexcept {
                return shmc_set_footprint(get(), size);
        }
        void add(text key, buffer_ref b, uint64_t offset, uint64_t size, text meta = nullptr) {
                check(shmc_set_add(get(), key, b.get(), offset, size, meta));
        }
        void commit() {
                check(shmc_set_commit(get()));
        }
        void suspend() {
                check(shmc_set_suspend(get()));
        }
        void resume(const set_options &options = {}) {
                check(shmc_set_resume(get(), &options));
        }
        int get_fd() const {
                return check(shmc_set_get_fd(get()));
        }
};

/* Its end releases it, and never sends it. It stays valid even if its channel ends first. */
class frame {
public:
        frame() noexcept = default;
        frame(frame &&) noexcept = default;
        frame &operator=(frame &&other) noexcept {
                frame_ = std::move(other.frame_); /* first, while its channel is open */
                channel_ = std::move(other.channel_);
                may_send_ = other.may_send_;
                return *this;
        }

        shmc_frame *get() const noexcept {
                return frame_.get();
        }
        /* For the members: address, size, sequence, n_skipped and stream. */
        shmc_frame *operator->() const {
                if (!frame_)
                        throw error(EINVAL, "the frame has been sent or released");
                return get();
        }
        explicit operator bool() const noexcept {
                return get() != nullptr;
        }
        void reset() noexcept {
                *this = frame();
        }
        std::string_view meta() const {
                return { static_cast<const char *>((*this)->meta), (*this)->meta_size };
        }
        void set_meta(std::string_view meta) {
                if (!may_send_)
                        throw error(EACCES, "only an acquired frame takes a meta");
                if (meta.size() > SHMC_FRAME_META_MAX)
                        throw error(E2BIG, "a frame's meta holds up to SHMC_FRAME_META_MAX bytes");
                (*this)->meta_size = meta.copy(static_cast<char *>((*this)->meta), meta.size());
        }
        void read(uint64_t offset, void *data, size_t size) const {
                check(shmc_frame_read(get(), offset, data, size));
        }
        void write(uint64_t offset, const void *data, size_t size) {
                check(shmc_frame_write(get(), offset, data, size));
        }
        void wait() const {
                check(shmc_frame_wait(get()));
        }
        /* Leaves this empty, unless it throws. */
        void send() {
                check(shmc_frame_send(get()));
                frame_.detach();
                reset();
        }

private:
        friend class channel;
        std::shared_ptr<shmc_channel> channel_;
        detail::owner<shmc_frame, shmc_frame_release> frame_;
        bool may_send_ = false;
};

/* To the other ends it closes when it ends. Its memory stays as long as one of its frames. */
class channel {
public:
        /* Releases each frame before it waits for the next, unless that has been moved away. */
        class iterator {
        public:
                using iterator_category = std::input_iterator_tag;
                using value_type = frame;
                using difference_type = std::ptrdiff_t;
                using pointer = frame *;
                using reference = frame &;

                frame &operator*() noexcept {
                        return frame_;
                }
                iterator &operator++() {
                        frame_.reset();
                        frame_ = channel_->take(false, SHMC_FOREVER, EPIPE);
                        channel_ = frame_ ? channel_ : nullptr;
                        return *this;
                }
                bool operator==(const iterator &other) const noexcept {
                        return channel_ == other.channel_;
                }
                bool operator!=(const iterator &other) const noexcept {
                        return !(*this == other);
                }

        private:
                friend class channel;
                channel *channel_ = nullptr;
                frame frame_;
        };

        channel() noexcept = default;
        explicit channel(shmc_channel *handle) : handle_(handle, shmc_channel_close) {
        }
        channel(channel &&) noexcept = default;
        channel &operator=(channel &&other) noexcept {
                channel previous(std::move(other));

                handle_.swap(previous.handle_);
                return *this;
        }
        ~channel() {
                if (handle_.use_count() > 1)
                        shmc_channel_shutdown(get());
        }

        shmc_channel *get() const noexcept {
                return handle_.get();
        }
        explicit operator bool() const noexcept {
                return get() != nullptr;
        }
        void reset() noexcept {
                *this = channel();
        }
        shmc_channel_info info() const {
                sized<shmc_channel_info> found;

                check(shmc_channel_get_info(get(), &found));
                return found;
        }
        int get_fd() const {
                return check(shmc_channel_get_fd(get()));
        }
        void shutdown() {
                check(shmc_channel_shutdown(get()));
        }

        frame acquire() {
                return take(true, SHMC_FOREVER, 0);
        }
        frame receive() {
                return take(false, SHMC_FOREVER, 0);
        }
        /* These give an empty frame when the time runs out. */
        frame try_acquire(uint64_t wait_usec = 0) {
                return take(true, wait_usec, EAGAIN);
        }
        frame try_receive(uint64_t wait_usec = 0) {
                return take(false, wait_usec, EAGAIN);
        }

        /* The frames up to the sender's close. */
        iterator begin() {
                iterator first;

                first.channel_ = this;
                return std::move(++first);
        }
        iterator end() const noexcept {
                return {};
        }

private:
        frame take(bool to_send, uint64_t wait_usec, int expected_error) {
                shmc_frame *f = nullptr;
                int r = (to_send ? shmc_channel_acquire : shmc_channel_receive)(get(), wait_usec,
                                                                                &f);
                frame taken;

                if (r < 0 && r == -expected_error)
                        return taken;
                check(r);
                taken.channel_ = handle_;
                taken.frame_ = decltype(taken.frame_)(f);
                taken.may_send_ = to_send;
                return taken;
        }

        std::shared_ptr<shmc_channel> handle_;
};

/* Its buffers, sets and channels may outlive it. */
class connection : public detail::owner<shmc, shmc_disconnect> {
public:
        using owner::owner;

        void sync() const {
                check(shmc_sync(get()));
        }
        std::string explain(const void *address) const {
                char sentence[2048];

                check(shmc_explain(get(), address, sentence, sizeof(sentence)));
                return sentence;
        }

        void create_heap(text heap, const heap_options &options = {}) const {
                check(shmc_heap_create(get(), heap, &options));
        }
        void remove_heap(text heap) const {
                check(shmc_heap_remove(get(), heap));
        }
        shmc_heap_info heap_info(text heap = nullptr) const {
                sized<shmc_heap_info> found;

                check(shmc_heap_get_info(get(), heap, &found));
                return found;
        }

        buffer alloc(uint64_t size, const alloc_options &options = {}) const {
                shmc_buffer *b = nullptr;

                check(shmc_alloc(get(), size, &options, &b));
                return buffer(b);
        }
        std::vector<buffer> alloc_many(const std::vector<uint64_t> &sizes,
                                       const alloc_options &options = {}) const {
                return detail::own_many(sizes.size(), [&](shmc_buffer **ret) {
                        return shmc_alloc_many(get(), sizes.size(), sizes.data(), &options, ret);
                });
        }
        buffer import_token(text token, const import_options &options = {}) const {
                shmc_buffer *b = nullptr;

                check(shmc_import(get(), token, &options, &b));
                return buffer(b);
        }
        std::vector<buffer> import_many(const std::vector<std::string> &tokens,
                                        const import_options &options = {}) const {
                std::vector<const char *> texts;

                texts.reserve(tokens.size());
                for (text token : tokens)
                        texts.push_back(token);
                return detail::own_many(texts.size(), [&](shmc_buffer **ret) {
                        return shmc_import_many(get(), texts.size(), texts.data(), &options, ret);
                });
        }
        void revoke(text token) const {
                check(shmc_revoke(get(), token));
        }

        set open_set(text name, const set_options &options = {}) const {
                shmc_set *s = nullptr;

                check(shmc_set_open(get(), name, &options, &s));
                return set(s);
        }
        void unlink_set(text name, text heap = nullptr) const {
                check(shmc_set_unlink(get(), heap, name));
        }

        channel open_channel(text name, const channel_options &options = {}) const {
                shmc_channel *ch = nullptr;

                check(shmc_channel_open(get(), name, &options, &ch));
                return channel(ch);
        }
};

inline connection connect(const connect_options &options = {}) {
        shmc *c = nullptr;

        check(shmc_connect(&options, &c));
        return connection(c);
}

} // namespace shmclient

#endif
